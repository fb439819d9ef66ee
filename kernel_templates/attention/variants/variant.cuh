// A variant changes attention's arithmetic through three hooks, and every 16-bit template calls
// them. It derives from Variant, defines the hooks that it needs, and sets their flags. A hook
// whose flag is off is never called, and so costs nothing.
#pragma once

#include "attention/variants/arguments.cuh"

namespace tilewright::kernel {

// A key's index, in two parts: a thread's keys in one block share `base`, and `offset` is known to
// the compiler. A hook that needs neither them nor a column takes it as an int.
template <class Column>
struct Key {
  int index, base, offset;
  Column column;

  DEVICE operator int() const { return index; }
};

// A scaled score, with its two factors kept apart.
struct Score {
  float product, scale;

  DEVICE float value() const { return product * scale; }
  // As cheap as value(), if the factor is the same for all scores.
  DEVICE float times(float factor) const { return product * (scale * factor); }
};

// A row after its last key. One that saw none has a factor of 0 and an `lse` of minus infinity.
struct RowResult {
  float factor;  // turns the weighted sum of the values into the output
  float lse;     // the natural logarithm of the sum of the scores' exponentials
};

struct Variant {
  using Arguments = VariantArguments;

  // What the next two hooks know of a row. It is worked out once, before the row's first key.
  using Row = RowIndex;
  template <class Arguments>
  static DEVICE Row prepare(RowIndex at, const Arguments&) {
    return at;
  }

  // And of a key. One thread of a warp works it out and shares it, which pays for reading a tensor.
  // Of `at`, only the batch is set.
  struct Column {};
  template <class Arguments>
  static DEVICE Column prepare_column(RowIndex /*at*/, int /*key*/, const Arguments&) {
    return {};
  }

  // What the softmax takes in the place of a score. Masks apply afterwards.
  //   static DEVICE float score(Score, Row, Key<Column>, const Arguments&);
  // The backward pass also needs its derivative by the scaled score.
  //   static DEVICE float slope(Score, Row, Key<Column>, const Arguments&);
  static constexpr bool kChangesScores = false;

  // A key must pass this and the problem's own masks. Under `block_lists`, only keys in partial
  // blocks are asked about.
  //   static DEVICE bool is_visible(Row, Key<Column>, const Arguments&);
  static constexpr bool kHidesKeys = false;

  // Runs once for a row, also where several CTAs have shared its keys.
  //   static DEVICE RowResult finish_row(RowResult, RowIndex, const Arguments&);
  static constexpr bool kChangesRows = false;

  static DEVICE const Arguments& arguments(const AllVariantArguments& all, int place) {
    return all.built_in[place];
  }
};

// Applies several variants in turn, from the one at `kPlace` on.
template <int kPlace, class... Each>
struct VariantChain {
  static constexpr bool kChangesScores = false, kHidesKeys = false, kChangesRows = false;

  struct Row {};
  using All = const AllVariantArguments&;

  static DEVICE Row prepare(RowIndex, All) { return {}; }
  static DEVICE float score(Score score, Row, int, All) { return score.value(); }
  static DEVICE float slope(Score, Row, int, All) { return 1; }
  static DEVICE bool is_visible(Row, int, All) { return true; }
  static DEVICE RowResult finish_row(RowResult row, RowIndex, All) { return row; }
};

template <int kPlace, class First, class... Others>
struct VariantChain<kPlace, First, Others...> {
  using Rest = VariantChain<kPlace + 1, Others...>;

  static constexpr bool kChangesScores = First::kChangesScores || Rest::kChangesScores;
  static constexpr bool kHidesKeys = First::kHidesKeys || Rest::kHidesKeys;
  static constexpr bool kChangesRows = First::kChangesRows || Rest::kChangesRows;

  struct Row {
    typename First::Row first;
    typename Rest::Row rest;
  };
  using All = const AllVariantArguments&;

  static DEVICE Row prepare(RowIndex at, All all) {
    return {First::prepare(at, First::arguments(all, kPlace)), Rest::prepare(at, all)};
  }

  template <class Column>
  static DEVICE float score(Score score, const Row& row, Key<Column> key, All all) {
    if constexpr (First::kChangesScores) {
      score = {First::score(score, row.first, key, First::arguments(all, kPlace)), 1};
    }
    return Rest::score(score, row.rest, key, all);
  }

  template <class Column>
  static DEVICE float slope(Score score, const Row& row, Key<Column> key, All all) {
    float own = 1;
    if constexpr (First::kChangesScores) {
      own = First::slope(score, row.first, key, First::arguments(all, kPlace));
      score = {First::score(score, row.first, key, First::arguments(all, kPlace)), 1};
    }
    return own * Rest::slope(score, row.rest, key, all);
  }

  template <class Column>
  static DEVICE bool is_visible(const Row& row, Key<Column> key, All all) {
    bool is_shown = Rest::is_visible(row.rest, key, all);
    if constexpr (First::kHidesKeys) {
      is_shown &= First::is_visible(row.first, key, First::arguments(all, kPlace));
    }
    return is_shown;
  }

  static DEVICE RowResult finish_row(RowResult row, RowIndex at, All all) {
    if constexpr (First::kChangesRows) {
      row = First::finish_row(row, at, First::arguments(all, kPlace));
    }
    return Rest::finish_row(row, at, all);
  }
};

// Only the last, which is the user's, may have a column.
template <class... Each>
struct Variants : VariantChain<0, Each...> {
  using Last = decltype((Variant{}, ..., Each{}));
  using Column = typename Last::Column;

  static DEVICE Column prepare_column(int batch, int key, const AllVariantArguments& all) {
    return Last::prepare_column({batch, 0, 0}, key, Last::arguments(all, 0));
  }
};

}  // namespace tilewright::kernel
