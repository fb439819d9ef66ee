// Numbers as the page spells them, whatever the reader's locale.

const threeDigits = new Intl.NumberFormat("en-US", {
  minimumSignificantDigits: 3,
  maximumSignificantDigits: 3,
});

export const spell = {
  whole: (count) => count.toLocaleString("en-US"),
  count: (count, noun) => `${spell.whole(count)} ${noun}${count === 1 ? "" : "s"}`,
  ratio: (ratio) => `${ratio < 10 ? ratio.toFixed(2) : threeDigits.format(ratio)}×`,
  percent: (share) => `${(100 * share).toFixed(Math.abs(share) < 0.1 ? 1 : 0)}%`,
  rate: (rate) => (rate < 100 ? threeDigits.format(rate) : spell.whole(Math.round(rate))),
  error: (error) => (error === 0 ? "0" : error.toExponential(1)),
  date: (timestamp) => `${timestamp.slice(0, 10)} ${timestamp.slice(11, 16)} UTC`,
  status: (status) => status.replace("_", " "),

  time(us) {
    if (us < 999.5) return `${threeDigits.format(us)} µs`;
    if (us < 999500) return `${threeDigits.format(us / 1e3)} ms`;
    return `${threeDigits.format(us / 1e6)} s`;
  },

  // How much longer than the best time.
  behind: (us, best) => (us > 2 * best ? spell.ratio(us / best) : signed(us / best - 1)),
};

function signed(share) {
  return `${share < 0 ? "−" : "+"}${spell.percent(Math.abs(share))}`;
}

export const metricNames = { rel_l1: "relative L1 error", mae: "mean absolute error" };

// "seq_len=512" comes before "seq_len=1024".
export const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;
