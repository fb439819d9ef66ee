// The order of the backward pass's work. The host compiles this file too.
//
// A tile is some keys of one batch-head, which is one head of keys of one sequence. An item is a
// tile, or a part of its steps. CTAs claim items in order, and an item waits only for earlier ones,
// so no wait is for work that has not begun.
#pragma once

#include "common/base.cuh"

namespace tilewright::kernel {

struct Item {
  int key_tile, batch_head;
  int part;      // of `parts`
  int partial;   // its place in scratch; -1 for a whole tile
  bool ascends;  // see steps.cuh

  PORTABLE bool is_whole() const { return partial < 0; }
};

// Tiles go by their keys, across a section of batch-heads. Under a causal mask that puts the
// longest first. The first section takes the remainder, so that the last is wide enough to end
// evenly.
//
// A head's tiles share their queries and dQ's sums in the L2 only while they are in step. Where
// their lengths differ, there are two ways to keep them so:
//
//   zigzag   A wave of tiles that start together is followed by one whose tiles end together, so
//            that one takes its steps the other way round.
//   bands    A few neighbouring tiles of a head are claimed one after the other. The shortest
//            tiles are left out of this, so that the section still ends evenly.
struct ItemOrder {
  Divisor width, section_tiles, first_width;
  Divisor wave;  // tiles that run at once; without a zigzag, more than there are
  Divisor band;  // a power of two
  int banded;    // of a head's tiles
  int tiles;
  Span cut;  // the tiles that are in parts
  Divisor parts;

  static PORTABLE ItemOrder of(int key_tiles, int batch_heads, int least_width, int wave,
                               int band) {
    const int width = ceil_div(batch_heads, max(batch_heads / least_width, 1));
    return {Divisor::of(width),
            Divisor::of(max(width * key_tiles, 1)),
            Divisor::of((batch_heads - 1) % width + 1),
            Divisor::of(wave),
            Divisor::of(band),
            key_tiles * 3 / 4 / band * band,
            key_tiles * batch_heads,
            {0, 0},
            Divisor::of(1)};
  }

  PORTABLE int partials() const { return (cut.end - cut.begin) * parts.value; }
  PORTABLE int items() const { return tiles + partials() - (cut.end - cut.begin); }

  PORTABLE Item item(int number) const {
    const int partial = number - cut.begin;
    if (partial < 0) return tile(number);
    if (partial >= partials()) return tile(cut.end + partial - partials());
    Item made = tile(cut.begin + parts.quotient(partial));
    made.part = parts.remainder(partial), made.partial = partial, made.ascends = false;
    return made;
  }

  PORTABLE Item tile(int number) const {
    const int later = number - first_width.value * width.quotient(section_tiles.value);
    const Divisor heads = later < 0 ? first_width : width;
    const int within = later < 0 ? number : section_tiles.remainder(later);
    const int first_head =
        later < 0 ? 0 : first_width.value + section_tiles.quotient(later) * width.value;
    const int shift = within < banded * heads.value ? band.shift : 0, run = within >> shift;
    return {(heads.quotient(run) << shift) + within - (run << shift),
            first_head + heads.remainder(run), 0, -1, wave.quotient(within) % 2 != 0};
  }
};

}  // namespace tilewright::kernel
