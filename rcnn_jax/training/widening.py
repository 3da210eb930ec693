"""Widening the search when it misses training boxes: an object that is never proposed can never be found."""

import logging
from dataclasses import replace
from typing import cast

from rcnn_jax.evaluation.recall import ProposalQuality, proposal_quality
from rcnn_jax.proposals.presets import spelt_out
from rcnn_jax.proposals.sources import SearchJob, SelectiveSearch
from rcnn_jax.recipe import ProposalSettings
from rcnn_jax.stream import parallel_map
from rcnn_jax.training.batches import shuffled
from rcnn_jax.training.corpus import Corpus

log = logging.getLogger(__name__)

_ENOUGH_RECALL = 0.92
_LEAST_GAIN = 0.03
_TRIED_IMAGES = 48


def quality_of(corpus: Corpus) -> ProposalQuality:
    return proposal_quality(corpus.dataset, parallel_map(corpus.proposals, range(len(corpus)), label="proposals"))


def widened(corpus: Corpus) -> Corpus:
    """The corpus with `quality`'s strategies, if its own miss many objects and those find clearly more of them."""
    search, recall = cast(SearchJob, corpus.search).search, quality_of(corpus).recall()
    if not recall < _ENOUGH_RECALL:
        return corpus
    settings = replace(search.settings, preset=spelt_out(ProposalSettings("quality")).preset)
    wide = replace(corpus, search=SearchJob(SelectiveSearch(settings, search.seed)))
    tried = [i for i in shuffled(len(corpus), 0, 0).tolist() if not corpus.dataset[i].difficult.all()][:_TRIED_IMAGES]
    before, after = (quality_of(one.select(tried)).recall() for one in (corpus, wide))
    if after - before < _LEAST_GAIN:
        return corpus
    log.info(f"The proposals recall only {recall:.2f} of the objects, so the search takes `quality`'s strategies.")
    return wide
