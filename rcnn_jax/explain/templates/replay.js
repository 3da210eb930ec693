// Redraws the hierarchy after any number of merges. Region `segments + i` is the one that merge i makes.
const { width, height, children, sizes, colours } = tree;
const segments = sizes.length;
const labels = new Int32Array(width * height);
tree.runStarts.forEach((start, run) => labels.fill(tree.runLabels[run], start, tree.runStarts[run + 1]));
for (const [a, b] of children) {
  sizes.push(sizes[a] + sizes[b]);
  colours.push(colours[a].map((value, c) => (value * sizes[a] + colours[b][c] * sizes[b]) / sizes.at(-1)));
}

const slider = document.getElementById("step");
const pen = Object.assign(document.getElementById("regions"), { width, height }).getContext("2d");

function holders(merges) {
  const holder = sizes.map((_, region) => region);
  for (let merge = merges - 1; merge >= 0; merge--) {
    for (const child of children[merge]) holder[child] = holder[segments + merge];
  }
  return holder;
}

function paint(merges) {
  const holder = holders(merges);
  const newest = merges ? segments + merges - 1 : -1;
  const picture = pen.createImageData(width, height);
  labels.forEach((label, pixel) => {
    const region = holder[label];
    const neighbours = [pixel % width ? pixel - 1 : pixel, Math.max(pixel - width, pixel % width)];
    const light = neighbours.some((other) => holder[labels[other]] !== region) ? 0.45 : 1;
    for (let c = 0; c < 3; c++) {
      const value = region === newest ? (colours[region][c] + [255, 214, 10][c]) / 2 : colours[region][c];
      picture.data[4 * pixel + c] = light * value;
    }
    picture.data[4 * pixel + 3] = 255;
  });
  pen.putImageData(picture, 0, 0);
  if (merges) {
    const [x1, y1, x2, y2] = tree.boxes[newest];
    Object.assign(pen, { strokeStyle: "#ffd60a", lineWidth: 2 }).strokeRect(x1 + 1, y1 + 1, x2 - x1 - 2, y2 - y1 - 2);
  }
}

function show() {
  const merges = Number(slider.value);
  paint(merges);
  document.getElementById("status").textContent = `Merge ${merges} of ${children.length}; regions left: ${segments - merges}`;
  document.querySelectorAll(".term").forEach((row, term) => {
    const similarity = tree.terms[merges - 1]?.[term];
    row.querySelector(".number").textContent = similarity?.toFixed(3) ?? "";
    row.querySelector(".bar").style.width = `${100 * Math.min(Math.max(similarity ?? 0, 0), 1)}%`;
  });
  document.getElementById("total").textContent = tree.totals[merges - 1]?.toFixed(3) ?? "";
}

slider.addEventListener("input", show);
show();
