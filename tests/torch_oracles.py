"""The networks as PyTorch computes them, from tensors with the published files' names."""

import pytest

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


def _model(features, classifier):
    """With He's weights, so that activations neither die nor explode."""
    torch.manual_seed(0)
    model = nn.Sequential()
    model.features, model.flatten, model.classifier = nn.Sequential(*features), nn.Flatten(), nn.Sequential(*classifier)
    for name, tensor in model.named_parameters():
        nn.init.kaiming_uniform_(tensor) if name.endswith("weight") else nn.init.uniform_(tensor, -0.1, 0.1)
    return model.eval()


def _dense(inputs):
    return [
        nn.Linear(inputs, 4096),
        nn.ReLU(),
        nn.Dropout(),
        nn.Linear(4096, 4096),
        nn.ReLU(),
        nn.Dropout(),
        nn.Linear(4096, 10),
    ]


def _conv(*arguments, **options):
    return nn.Conv2d(*arguments, **options), nn.ReLU()


def torchvision_alexnet():
    pool = nn.MaxPool2d(3, 2)
    features = [*_conv(3, 64, 11, 4, 2), pool, *_conv(64, 192, 5, 1, 2), pool, *_conv(192, 384, 3, 1, 1)]
    features += [*_conv(384, 256, 3, 1, 1), *_conv(256, 256, 3, 1, 1), pool]
    dense = _dense(9216)
    return _model(features, [nn.Dropout(), *dense[:5], dense[6]])


def caffe_alexnet(normalise_first):
    between = [nn.MaxPool2d(3, 2), nn.LocalResponseNorm(5, 1e-4, 0.75)][:: -1 if normalise_first else 1]
    features = [*_conv(3, 96, 11, 4), *between, *_conv(96, 256, 5, 1, 2, groups=2), *between, *_conv(256, 384, 3, 1, 1)]
    features += [*_conv(384, 384, 3, 1, 1, groups=2), *_conv(384, 256, 3, 1, 1, groups=2), nn.MaxPool2d(3, 2)]
    return _model(features, _dense(9216))


def vgg16():
    features, channels = [], 3
    for width, depth in [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]:
        for _ in range(depth):
            features += _conv(channels, width, 3, 1, 1)
            channels = width
        features.append(nn.MaxPool2d(2))
    return _model(features, _dense(25088))


def resnet_logits(tensors, x):
    def conv_norm(x, conv, norm, stride=1):
        weight = tensors[f"{conv}.weight"]
        statistics = (tensors[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(F.conv2d(x, weight, None, stride, weight.shape[-1] // 2), *statistics)

    x = F.max_pool2d(conv_norm(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in sorted(name.removesuffix(".conv2.weight") for name in tensors if name.endswith(".conv2.weight")):
        stride = 2 if block in ("layer2.0", "layer3.0", "layer4.0") else 1
        strides = (1, stride, 1) if f"{block}.conv3.weight" in tensors else (stride, 1)
        y = x
        for n, one in enumerate(strides, start=1):
            y = conv_norm(y if n == 1 else y.relu(), f"{block}.conv{n}", f"{block}.bn{n}", one)
        if f"{block}.downsample.0.weight" in tensors:
            x = conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).relu()
    return F.linear(x.mean((2, 3)), tensors["fc.weight"], tensors["fc.bias"])


def write_caffe_onnx(model, path):
    """The model as a graph with the tensor names of the ONNX model zoo's Caffe conversions."""
    from onnx import TensorProto, helper, numpy_helper, save

    names, nodes, tensors = iter(["conv1", "conv2", "conv3", "conv4", "conv5", "fc6", "fc7", "fc8"]), [], []
    for module in [*model.features, model.flatten, *model.classifier]:
        own = []
        if isinstance(module, nn.Conv2d | nn.Linear):
            name = next(names)
            own = [f"{name}_w_0", f"{name}_b_0"]
            tensors += [
                numpy_helper.from_array(t.detach().numpy(), n) for t, n in zip(module.parameters(), own, strict=True)
            ]
        if isinstance(module, nn.Conv2d):
            kind, options = "Conv", {"strides": module.stride, "pads": module.padding * 2, "group": module.groups}
        else:
            kind, options = {
                nn.Linear: ("Gemm", {"transB": 1}),
                nn.MaxPool2d: ("MaxPool", {"kernel_shape": (3, 3), "strides": (2, 2)}),
                nn.LocalResponseNorm: ("LRN", {"size": 5, "alpha": 1e-4, "beta": 0.75}),
                nn.ReLU: ("Relu", {}),
                nn.Flatten: ("Flatten", {}),
                nn.Dropout: ("Identity", {}),
            }[type(module)]
        nodes.append(helper.make_node(kind, [f"x{len(nodes)}", *own], [f"x{len(nodes) + 1}"], **options))
    ends = ([helper.make_tensor_value_info(f"x{index}", TensorProto.FLOAT, None)] for index in (0, len(nodes)))
    save(helper.make_model(helper.make_graph(nodes, "caffe", *ends, tensors)), path)
