#pragma once

#include "attention/sm90/barriers.cuh"

namespace tilewright::kernel {

// A role's way through its worker's items. After an overflow in any, it goes once more through the
// tiles that the worker stored.
class WorkIterator {
 public:
  enum class Role { producer, consumer };

  DEVICE WorkIterator(Role role, Barriers& barriers, const AttentionParameters& p)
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

}  // namespace tilewright::kernel
