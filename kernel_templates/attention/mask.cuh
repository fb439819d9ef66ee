// Which keys a query sees. The host compiles this file too.
#pragma once

#include "common/base.cuh"

namespace tilewright::kernel {

// A query sees one span of keys, and both of its ends rise with the query.
template <bool kIsCausal, bool kHasWindow>
struct Mask {
  Span keys;
  int shift;  // from a query's index to its position among the keys
  int window;

  PORTABLE Span seen_by(int query) const {
    const int position = query + shift;
    Span seen = keys;
    if (kHasWindow) seen.begin = max(seen.begin, position - window + 1);
    if (kIsCausal) {
      seen.end = min(seen.end, position + 1);
    } else if (kHasWindow) {
      seen.end = min(seen.end, position + window);
    }
    return seen;
  }

  PORTABLE Span seen_by_all(Span queries) const {
    return {seen_by(queries.end - 1).begin, seen_by(queries.begin).end};
  }

  // The queries that see some of these keys. The span may reach past the sequence's ends.
  PORTABLE Span seeing(Span some) const {
    some = overlap(some, keys);
    if (some.empty()) return {0, 0};
    Span queries{0, 0x7fffffff};
    if (kIsCausal || kHasWindow) queries.begin = some.begin - shift - (kIsCausal ? 0 : window - 1);
    if (kHasWindow) queries.end = some.end - 1 - shift + window;
    return queries;
  }

  // The blocks of keys of which some query sees some.
  PORTABLE Span blocks_seen(Span queries, int keys_per_block) const {
    const Span seen{seen_by(queries.begin).begin, seen_by(queries.end - 1).end};
    if (seen.empty()) return {0, 0};
    return {int(u32(seen.begin) / u32(keys_per_block)), ceil_div(seen.end, keys_per_block)};
  }
};

// A sequence's padding mask, in brief.
struct alignas(16) KeyMaskSummary {
  Span keys;  // from the first that is attended to the last
  int has_holes;
};

}  // namespace tilewright::kernel
