#pragma once

#include "attention/sm90/barriers.cuh"

namespace tilewright::kernel {

// A role's way through its worker's items. After an overflow in any, it goes once more through the
// tiles that the worker stored.
class TileIterator {
 public:
  enum class Role { producer, consumer };
  using Item = WorkItem;

  DEVICE TileIterator(Role role, Barriers& barriers, const AttentionParameters& p)
      : role_(role), barriers_(barriers), p_(p) {}

  DEVICE bool find(WorkItem& item) {
    if constexpr (kClaimsTiles) return barriers_.queue.find(p_, turn_, item);
    if (!kMayRetry || turn_ >= 0) {
      if (find_item(p_, turn_, item)) [[likely]] {
        return true;
      }
      if (!kMayRetry) return false;
      OverflowFlag& overflow = barriers_.overflow;
      if (!(role_ == Role::consumer ? overflow.finish() : overflow.await())) return false;
      turn_ = kRetrying;
    }
    for (; find_item(p_, turn_ & ~kRetrying, item); ++turn_) {
      if (kStreamK && item.hands_over()) continue;
      item.retry();
      return true;
    }
    return false;
  }

  // Apart from find(), so that a tile's work keeps one turn in registers and not two.
  DEVICE void advance() { ++turn_; }

  DEVICE bool is_past_first() const { return turn_ > 0; }

 private:
  static constexpr int kRetrying = 1 << 31;  // a bit of the turn, as a flag would take a register

  const Role role_;
  Barriers& barriers_;
  const AttentionParameters& p_;
  int turn_ = 0;
};

// The same for the parts of a plan.
class PartIterator {
 public:
  using Role = TileIterator::Role;
  using Item = PartCursor;

  DEVICE PartIterator(Role, Barriers&, const AttentionParameters& p) : p_(p), at_(p) {}

  DEVICE bool find(PartCursor& item) const { return (item = at_).has_part(); }
  DEVICE void advance() { at_.advance(p_); }
  DEVICE bool is_past_first() const { return true; }

 private:
  const AttentionParameters& p_;
  PartCursor at_;
};

#if IS_BALANCED
using WorkIterator = PartIterator;
#else
using WorkIterator = TileIterator;
#endif

}  // namespace tilewright::kernel
