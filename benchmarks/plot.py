"""Draws the speed of each workload beside its peers.

Usage: tilewright bench SUITE... --json | python3 benchmarks/plot.py OUT.svg
Needs matplotlib.
"""

import json
import sys

import matplotlib.pyplot as plt

BAR_WIDTH = 0.28


def label(workload: dict[str, str]) -> str:
    keys = dict(word.split("=") for word in workload["problem"].split()[1:])
    is_flux = workload["name"].startswith(("flux", "cuda_attn"))
    return f"flux_{keys['seq_len']}" if is_flux else workload["name"]


def main() -> None:
    bench = json.load(sys.stdin)
    workloads = [
        workload
        for suite in bench["suites"]
        for workload in suite["workloads"]
        if all("speed" in workload["baselines"].get(peer, {}) for peer in ("cudnn", "flash"))
    ]
    cudnn = [workload["baselines"]["cudnn"]["speed"] for workload in workloads]
    flash = [workload["baselines"]["flash"]["speed"] for workload in workloads]
    series = [
        ("tilewright", "#0b6bcb", cudnn),
        ("cuDNN", "#8b949e", [1.0] * len(workloads)),
        ("FlashAttention-2", "#e0a030", [c / f for c, f in zip(cudnn, flash, strict=True)]),
    ]

    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(12, 4.5), layout="constrained")
    for index, (name, colour, speeds) in enumerate(series):
        places = [place + (index - 1) * BAR_WIDTH for place in range(len(workloads))]
        bars = axes.bar(places, speeds, BAR_WIDTH, label=name, color=colour)
        if index == 0:
            axes.bar_label(bars, fmt="%.2f", fontsize=8)
    axes.set_xticks(range(len(workloads)), map(label, workloads), rotation=40, ha="right")
    axes.set(title=f"Attention on an {bench['gpu']}", ylabel="Speed over cuDNN")
    axes.margins(x=0.01, y=0.15)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(ncols=len(series), frameon=False, loc="upper left")
    figure.savefig(sys.argv[1])


if __name__ == "__main__":
    main()
