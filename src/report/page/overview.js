import {
  digest,
  distinct,
  gainOf,
  geometricMean,
  groupBy,
  isTimed,
  least,
  most,
  ownSheets,
  rateOf,
  rivalOf,
  speedOf,
  sum,
  timedBaselines,
} from "./data.js";
import { bar, choice, empty, heading, html, quiet, table, tag, track } from "./elements.js";
import { axisFromZero, logAxis, ourColor, placeAxis, plot, seriesColor } from "./plot.js";
import { metricNames, naturalOrder, spell } from "./text.js";

// Each function draws one section of a view: see main.js.

const allBaselines = distinct(ownSheets.flatMap(timedBaselines).map(({ name }) => name));
const rivalName = (view) => view.against || "the fastest baseline";
const kindOf = ({ op, precision }) => (precision === "exact" ? op : `${op}, ${precision}`);

export function tiles(view) {
  const tile = (title, figure, detail, kind = "") =>
    html("div", { class: `tile ${kind}` }, html("h3", {}, title), html("b", {}, figure), detail);
  const compared = view.sheets.filter((sheet) => speedOf(sheet, view.against));
  const speedTiles = [...groupBy(compared, kindOf)].map(([kind, sheets]) => {
    const speeds = sheets.map((sheet) => speedOf(sheet, view.against));
    const rivals = distinct(sheets.map((sheet) => rivalOf(sheet, view.against).name));
    const mean = geometricMean(speeds);
    const wins = speeds.filter((speed) => speed > 1).length;
    return tile(
      `${kind}: speed over ${rivals.length === 1 ? rivals[0] : rivalName(view)}`,
      spell.ratio(mean),
      `Geometric mean; faster on ${spell.whole(wins)} of ${spell.count(speeds.length, "shape")}`,
      mean < 1 ? "slower" : "faster",
    );
  });
  const count = (test) => spell.whole(view.sheets.filter(test).length);
  const gains = view.sheets.map(gainOf).filter(Boolean);
  return [
    speedTiles,
    gains.length > 0 &&
      tile(
        "Gained by tuning",
        spell.ratio(geometricMean(gains)),
        `Geometric mean of ${spell.count(gains.length, "shape")}; at most ${spell.ratio(most(gains))}`,
      ),
    tile(
      "Winners",
      count(({ origin }) => origin === "winner" || origin === "shipped"),
      `${count(({ origin }) => origin === "shipped")} shipped, ${count(({ stale }) => stale)} stale`,
    ),
    tile(
      "Configs",
      spell.whole(sum(view.sheets.map(({ tried }) => tried))),
      `On ${spell.count(view.sheets.length, "problem")}`,
    ),
    tile(
      "Failed records",
      spell.whole(digest.failures.count),
      `${spell.count(digest.failures.reasons.length, "reason")}, on all GPUs and peers`,
    ),
  ];
}

const shortKeys = {
  batch: "b",
  seq_len: "q",
  kv_len: "k",
  heads: "h",
  kv_heads: "kv",
  head_dim: "d",
};

// A name that was made up lists every key, and is cut short before the ones that matter.
function labelOf(sheet, shared) {
  if (!sheet.name.includes("=")) return sheet.name;
  const telling = sheet.shape.split(" ").filter((word) => !shared.includes(word));
  const short = telling.map((word) => {
    const [key, value] = word.split("=");
    if (key in shortKeys) return shortKeys[key] + value;
    return value === "1" ? key : word;
  });
  return short.join(" ") || sheet.op;
}

// Without the first words that they all share, such as "cuda_".
function shortNames(sheets) {
  const shared = sheets
    .map(({ shape }) => shape.split(" "))
    .reduce((words, others) => words.filter((word) => others.includes(word)));
  let names = sheets.map((sheet) => labelOf(sheet, shared));
  while (names.length > 1) {
    const start = names[0].match(/^[^_=]+_/)?.[0];
    if (!start || !names.every((name) => name.startsWith(start) && name !== start)) break;
    names = names.map((name) => name.slice(start.length));
  }
  return names;
}

function speedPlot(title, sheets, view) {
  const pointsOf = (name, resultOf) =>
    sheets.flatMap((sheet, x) => {
      const result = resultOf(sheet);
      if (!result) return [];
      const y = rateOf(sheet, result);
      const describe = () => [
        sheet.name,
        quiet(sheet.shape),
        `${name}: ${spell.time(result.us)}, ${spell.rate(y)} ${sheet.unit}`,
      ];
      return { x, y, line: sheet.family, describe, open: () => view.open(sheet) };
    });
  const series = [
    { name: "tilewright", color: ourColor, points: pointsOf("tilewright", ({ lead }) => lead) },
    ...distinct(sheets.flatMap(timedBaselines).map(({ name }) => name)).map((name) => ({
      name,
      color: seriesColor(allBaselines.indexOf(name)),
      points: pointsOf(name, (sheet) => rivalOf(sheet, name)),
    })),
  ];
  const rates = series.flatMap(({ points }) => points.map(({ y }) => y));
  const names = shortNames(sheets);
  const figure = plot({
    title,
    series,
    x: placeAxis(sheets.length, (place) => names[place]),
    y: axisFromZero(rates, spell.whole),
  });
  figure.style.flex = `${sheets.length + 4} 1 ${Math.min(420, 150 + 11 * sheets.length)}px`;
  return figure;
}

export function speedByShape(view) {
  const timed = view.sheets.filter(({ lead }) => lead);
  const panels = [...groupBy(timed, (sheet) => `${kindOf(sheet)}: ${sheet.unit}`)];
  panels.sort(([a, ofA], [b, ofB]) => naturalOrder(ofA[0].op, ofB[0].op) || naturalOrder(b, a));
  const plots = panels.map(([title, sheets]) => speedPlot(title, sheets, view));
  return [
    heading("Speed by shape", "Higher is faster. A line joins the sizes of one family."),
    plots.length
      ? html("div", { class: "panels" }, plots)
      : empty("Nothing timed matches. `tilewright tune` and `bench` add results."),
  ];
}

export function errorAgainstSpeed(view) {
  const timed = view.sheets.filter((sheet) => speedOf(sheet, view.against));
  const has = (metric) => timed.some(({ lead }) => lead[metric] !== undefined);
  const metrics = Object.entries(metricNames).filter(([metric]) => has(metric));
  const metric = has(view.metric) ? view.metric : metrics[0]?.[0];
  const pointOf = (sheet, result) => ({
    x: rivalOf(sheet, view.against).us / result.us,
    y: result[metric],
    open: () => view.open(sheet),
    describe: () => [
      sheet.name,
      quiet(result.name),
      `${spell.time(result.us)}, error ${spell.error(result[metric])}`,
    ],
  });
  const classes = distinct(["exact", ...ownSheets.map(({ precision }) => precision).sort()]);
  const series = [
    ...classes.map((name, index) => ({
      name,
      color: index === 0 ? ourColor : seriesColor(index),
      points: timed
        .filter(({ precision }) => precision === name)
        .map((sheet) => pointOf(sheet, sheet.lead)),
    })),
    {
      name: "baselines",
      color: "var(--faint)",
      points: timed.flatMap((sheet) => timedBaselines(sheet).map((each) => pointOf(sheet, each))),
    },
  ]
    .map((each) => ({ ...each, points: each.points.filter(({ y }) => y > 0) }))
    .filter(({ points }) => points.length);
  const along = (axis) => series.flatMap(({ points }) => points.map((point) => point[axis]));

  const count = (error) => timed.filter(({ lead }) => lead[metric] === error).length;
  const unseen = [
    count(0) > 0 && `${spell.count(count(0), "shape")} with no error at all`,
    count(undefined) > 0 && `${spell.count(count(undefined), "shape")} without this measure`,
  ].filter(Boolean);
  return [
    heading(
      "Error against speed",
      `A dot a shape, by precision class.${unseen.length ? ` Not drawn: ${unseen.join(", ")}.` : ""}`,
      metrics.length > 1 && choice("Error", metrics, metric, (metric) => view.change({ metric })),
    ),
    series.length
      ? plot({
          title: metricNames[metric],
          xTitle: `speed over ${rivalName(view)}`,
          series,
          x: logAxis([1, ...along("x")], (tick) => `${tick}×`),
          y: logAxis(along("y"), (tick) => tick.toExponential(), 10),
          rules: [{ x: 1, name: "as fast" }],
          height: 250,
        })
      : empty("No shape here has both an error and a baseline."),
  ];
}

// Only a time from the same GPU, taken in the same way, is set beside a peer's.
const groundOf = (sheet) => [sheet.gpu, sheet.timing, sheet.problem, sheet.conditions].join("|");
const ownByGround = groupBy(ownSheets, groundOf);

function speedOverPeer({ sheet, peer }) {
  const own = ownByGround.get(groundOf(sheet));
  return own?.length === 1 && own[0].lead && isTimed(peer) ? peer.us / own[0].lead.us : undefined;
}

export function importedPeers(view) {
  const rows = view.peers.flatMap((sheet) => sheet.peers.map((peer) => ({ sheet, peer })));
  rows.sort(
    (a, b) => naturalOrder(a.peer.name, b.peer.name) || naturalOrder(a.sheet.gpu, b.sheet.gpu),
  );
  rows.sort((a, b) => isTimed(b.peer) - isTimed(a.peer) || naturalOrder(a.sheet.op, b.sheet.op));
  const rate = ({ sheet, peer }) => (isTimed(peer) ? rateOf(sheet, peer) : undefined);
  const topRates = new Map(
    [...groupBy(rows.filter(rate), ({ sheet }) => sheet.unit)].map(([unit, group]) => [
      unit,
      most(group.map(rate)),
    ]),
  );
  const columns = [
    { title: "Shape", kind: "name", key: ({ sheet }) => sheet.name },
    { title: "Peer", kind: "name", key: ({ peer }) => peer.name },
    { title: "GPU", kind: "name", key: ({ sheet }) => sheet.gpu },
  ].map((column) => ({ ...column, cell: column.key }));
  columns.push(
    {
      title: "Time",
      kind: "number",
      key: ({ peer }) => peer.us,
      cell: ({ sheet, peer }) =>
        isTimed(peer)
          ? [spell.time(peer.us), " ", quiet(sheet.timing)]
          : peer.status && tag(peer.status, "bad"),
    },
    {
      title: "Rate",
      kind: "number",
      key: rate,
      cell: (row) =>
        rate(row) && [
          `${spell.rate(rate(row))} `,
          quiet(row.sheet.unit),
          track("short", bar(0, rate(row) / topRates.get(row.sheet.unit), "plain")),
        ],
    },
  );
  if (rows.some(speedOverPeer)) {
    const cell = (row) => speedOverPeer(row) && spell.ratio(speedOverPeer(row));
    columns.push({ title: "Our speed", kind: "number", key: speedOverPeer, cell });
  }
  return [
    heading(
      "Imported peers",
      "Other programs' rows. Ours are set beside them only on the same GPU, timed the same way.",
    ),
    rows.length
      ? table(columns, rows, ({ sheet }) => ({ title: sheet.shape }))
      : empty("None here. `tilewright import FILE` takes rows in the published format."),
  ];
}

export function originTags({ origin, stale, conditions }) {
  return [
    origin === "shipped" && tag("shipped"),
    origin === "tried" && tag("not tuned"),
    stale && tag("stale", "warn"),
    conditions && tag(conditions),
  ];
}

export function problemList(view) {
  const speed = (sheet) => speedOf(sheet, view.against);
  const logs = view.sheets.filter(speed).map((sheet) => Math.log(speed(sheet)));
  const [low, high] = [least([0, ...logs]), most([Math.log(1.5), ...logs])];
  function speedBar(sheet) {
    const [even, end] = [0, Math.log(speed(sheet))].map((log) => (log - low) / (high - low));
    return track(
      "",
      end < even ? bar(end, even, "slower") : bar(even, end),
      bar(even, even, "notch"),
    );
  }
  const columns = [
    {
      title: "Problem",
      key: ({ name }) => name,
      cell: (sheet) => [
        html("button", { type: "button", class: "name link" }, sheet.name),
        originTags(sheet),
        html("small", {}, `${sheet.op} ${sheet.shape}`),
      ],
    },
    {
      title: "Configs",
      kind: "number",
      key: ({ tried }) => tried,
      cell: ({ tried }) => spell.whole(tried),
    },
    {
      title: "Before",
      kind: "number",
      key: gainOf,
      cell: (sheet) =>
        gainOf(sheet) && [spell.time(sheet.before.us), " ", quiet(spell.ratio(gainOf(sheet)))],
    },
    {
      title: "tilewright",
      kind: "number",
      key: ({ lead }) => lead?.us,
      cell: ({ lead, tried }) => (lead ? spell.time(lead.us) : tried > 0 && tag("failed", "bad")),
    },
    {
      title: "Baseline",
      kind: "number",
      key: (sheet) => rivalOf(sheet, view.against)?.us,
      cell(sheet) {
        const rival = rivalOf(sheet, view.against);
        return rival && [quiet(rival.name), " ", spell.time(rival.us)];
      },
    },
    {
      title: "Speed",
      kind: "number",
      key: speed,
      cell: (sheet) => speed(sheet) && [html("b", {}, spell.ratio(speed(sheet))), speedBar(sheet)],
    },
  ];
  return [
    heading("Problems", `Speed is the time of ${rivalName(view)} over ours. Open one to see more.`),
    view.sheets.length
      ? table(columns, view.sheets, (sheet) => ({ click: () => view.open(sheet) }))
      : empty("No problem matches."),
  ];
}

export function failureList() {
  const { count, reasons } = digest.failures;
  const unlisted = count - sum(reasons.map((reason) => reason.count));
  const entry = ({ example, count, newest }) =>
    html(
      "details",
      {},
      html(
        "summary",
        {},
        html("b", {}, spell.whole(count)),
        tag(spell.status(example.status), "bad"),
        html("span", { class: "name" }, example.name, example.is_peer && tag("peer")),
        html("span", { class: "name quiet" }, example.gpu),
        html("code", {}, example.message.split("\n")[0] || "no reason given"),
      ),
      html(
        "p",
        {},
        `Last on ${spell.date(newest)}. For one, ${example.label} on ${example.workload}:`,
      ),
      html("pre", {}, example.message),
    );
  return [
    heading("Failures", "On all GPUs. Messages that differ only in their numbers count as one."),
    count === 0 && empty("Nothing has failed."),
    html("div", { class: "scroll" }, [...reasons].sort((a, b) => b.count - a.count).map(entry)),
    unlisted > 0 && empty(`${spell.whole(unlisted)} more: \`tilewright export --all\` has them.`),
  ];
}
