import { least, most } from "./data.js";
import { byId, html, legend, show, svg } from "./elements.js";

export const ourColor = "var(--ours)";
export const seriesColor = (index) => `var(--series-${index % 6})`;

function roundSteps(low, high) {
  const rough = (high - low) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const first = Math.ceil(low / step);
  return Array.from({ length: 6 }, (_, index) => (first + index) * step);
}

function roundPowers(low, high) {
  const [first, last] = [Math.floor(Math.log10(low)), Math.ceil(Math.log10(high))];
  const stride = Math.ceil((last - first) / 6);
  const factors = high / low > 200 ? [1] : [1, 2, 5];
  const ticks = [];
  for (let power = first; power <= last; power += stride) {
    ticks.push(...factors.map((factor) => factor * 10 ** power));
  }
  return ticks;
}

// An axis gives each value its share of the way along, and has ticks with their texts.
function axis(low, high, transform, ticks, format) {
  return {
    share: (value) => (transform(value) - transform(low)) / (transform(high) - transform(low)),
    ticks: ticks
      .filter((tick) => tick >= low && tick <= high)
      .map((tick) => [tick, format(Number(tick.toPrecision(6)))]),
  };
}

export function axisFromZero(values, format) {
  const high = 1.08 * most(values);
  return axis(0, high, Number, roundSteps(0, high), format);
}

// Its ends are at least `leastRatio` apart, so that small differences look small.
export function logAxis(values, format, leastRatio = 1.1) {
  const ratio = most(values) / least(values);
  const margin = Math.max(Math.sqrt(leastRatio / ratio), Math.min(2, ratio ** 0.12));
  const low = Math.max(1e-300, least(values) / margin);
  const high = Math.min(1e300, most(values) * margin);
  const ticks = high / low < 8 ? roundSteps(low, high) : roundPowers(low, high);
  return axis(low, high, Math.log, ticks, format);
}

// Places 0 to count - 1. With `nameOf`, each has a slanted name, as far as there is room.
export function placeAxis(count, nameOf) {
  const ranks = roundSteps(0, count).filter((rank) => rank >= 1 && Number.isInteger(rank));
  const ticks = nameOf ? [...Array(count).keys()] : ranks.map((rank) => rank - 1);
  const format = nameOf ?? ((place) => String(place + 1));
  return { ...axis(-0.5, count - 0.5, Number, ticks, format), isSlanted: Boolean(nameOf) };
}

const longestName = 24;

function drawTicks(x, y, box) {
  const horizontal = y.ticks.map(([tick, text]) => [
    svg("path", { class: "grid", d: `M${box.left} ${box.y(tick)}H${box.right}` }),
    svg("text", { x: box.left - 8, y: box.y(tick) + 4, "text-anchor": "end" }, text),
  ]);
  const stride = Math.ceil((x.ticks.length * (x.isSlanted ? 14 : 48)) / (box.right - box.left));
  const labels = x.ticks
    .filter((_, index) => index % stride === 0)
    .map(([tick, text]) => {
      if (!x.isSlanted) {
        return svg("text", { x: box.x(tick), y: box.bottom + 17, "text-anchor": "middle" }, text);
      }
      const transform = `translate(${box.x(tick) + 3} ${box.bottom + 9}) rotate(-55)`;
      const name = text.length > longestName ? `${text.slice(0, longestName - 1)}…` : text;
      return [
        svg("path", { class: "guide", d: `M${box.x(tick)} ${box.top}V${box.bottom}` }),
        svg("text", { class: "slanted", transform, "text-anchor": "end" }, name),
      ];
    });
  const floor = svg("path", { class: "floor", d: `M${box.left} ${box.bottom}H${box.right}` });
  return [labels, horizontal, floor];
}

// A series is three paths however many points it has: a zero-length stroke with round caps is a dot.
function drawSeries({ color, points }, box, dotWidth) {
  const at = (x, y) => `${box.x(x).toFixed(1)} ${box.y(y).toFixed(1)}`;
  const path = (kind, width, step) =>
    svg("path", {
      class: kind,
      style: `stroke:${color};stroke-width:${width}`,
      d: points.map(step).join(""),
    });
  const continues = (index) => points[index].line && points[index].line === points[index - 1]?.line;
  return [
    path("line", 1.5, ({ x, y }, index) => `${continues(index) ? "L" : "M"}${at(x, y)}`),
    path("line", dotWidth / 2, ({ x, low, high }) =>
      low > 0 ? `M${at(x, low)}L${at(x, high)}` : "",
    ),
    path("dots", dotWidth, ({ x, y }) => `M${at(x, y)}h0`),
  ];
}

function drawRule({ x, y, name }, box) {
  const d = y ? `M${box.left} ${box.y(y)}H${box.right}` : `M${box.x(x)} ${box.top}V${box.bottom}`;
  const place = y
    ? { x: box.right, y: box.y(y) - 5, "text-anchor": "end" }
    : { x: box.x(x) + 5, y: box.top + 9 };
  return [svg("path", { class: "rule", d }), svg("text", place, name)];
}

function followPointer(canvas, points, box) {
  const tooltip = byId("tooltip");
  const ring = svg("circle", { class: "ring", r: 7, visibility: "hidden" });
  canvas.append(ring);

  function nearest(event) {
    const { left, top } = canvas.getBoundingClientRect();
    const distance = ({ x, y }) =>
      Math.hypot(left + box.x(x) - event.clientX, top + box.y(y) - event.clientY);
    const point = points.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    return distance(point) < 24 ? point : undefined;
  }

  function highlight(point, event) {
    tooltip.hidden = !point;
    ring.setAttribute("visibility", point ? "visible" : "hidden");
    canvas.style.cursor = point?.open ? "pointer" : "";
    if (!point) return;
    ring.setAttribute("cx", box.x(point.x));
    ring.setAttribute("cy", box.y(point.y));
    const [title, ...lines] = point.describe();
    show(
      tooltip,
      html("b", {}, title),
      lines.map((line) => html("div", {}, line)),
    );
    const left = Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 20);
    const top = Math.min(event.clientY + 14, innerHeight - tooltip.offsetHeight - 8);
    tooltip.style.translate = `${Math.max(0, left)}px ${top}px`;
  }

  canvas.addEventListener("pointermove", (event) => highlight(nearest(event), event));
  canvas.addEventListener("pointerleave", () => highlight());
  canvas.addEventListener("click", (event) => {
    highlight();
    nearest(event)?.open?.();
  });
}

function draw(width, { title, x, y, series, rules = [], height = 210 }) {
  const nameLength = Math.min(longestName, most(x.ticks.map(([, text]) => text.length)));
  const box = {
    left: 22 + 5.5 * Math.min(12, most([0, ...y.ticks.map(([, text]) => text.length)])),
    right: width - 8,
    top: 6,
    bottom: height,
  };
  box.x = (value) => box.left + x.share(value) * (box.right - box.left);
  box.y = (value) => box.bottom - y.share(value) * (box.bottom - box.top);
  const points = series.flatMap((each) => each.points);
  const dotWidth = points.length > 60 ? 4.5 : 7;
  const canvas = svg(
    "svg",
    {
      width,
      height: height + (x.isSlanted ? 14 + 4.9 * nameLength : 24),
      role: "img",
      "aria-label": title,
    },
    drawTicks(x, y, box),
    rules.map((rule) => drawRule(rule, box)),
    // The first series lies on top.
    series.map((each) => drawSeries(each, box, dotWidth)).reverse(),
  );
  followPointer(canvas, points, box);
  return canvas;
}

// A series is {name, color, points}. A point is {x, y, describe()}, and may have a spread from `low`
// to `high`, a `line` that it shares with its neighbours, and open(). A rule is {x or y, name}.
export function plot(options) {
  const frame = html("div", { class: "frame" });
  let width = 0;
  new ResizeObserver(([{ contentRect }], observer) => {
    if (!frame.isConnected) observer.disconnect();
    if (contentRect.width === width || contentRect.width === 0) return;
    width = contentRect.width;
    requestAnimationFrame(() => show(frame, draw(width, options)));
  }).observe(frame);
  const caption = html("figcaption", {}, html("h3", {}, options.title), legend(options.series));
  const footer = options.xTitle && html("p", { class: "x-title" }, options.xTitle);
  return html("figure", {}, caption, frame, footer);
}
