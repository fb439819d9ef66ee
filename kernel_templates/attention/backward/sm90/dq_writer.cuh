// Two warps take the CTA's steps in turn, and spare the consumers all waiting on global memory.
//
// The consumers leave a step's share of dQ in shared memory, and its writer sends it by TMA when
// the slab's turn has come. Step n's consumers wait for the writer of step n - kDqStages.
#pragma once

#include "attention/backward/sm90/storage.cuh"
#include "common/ptx/tma.cuh"

namespace tilewright::kernel {

// `count` numbers the CTA's steps. A negative one passes.
DEVICE void await_step(Barrier (&barriers)[kWriters], int count) {
  barriers[count & 1].wait(count >> 1 & 1);
}

// One thread runs this.
DEVICE void write_step(SharedStorage& shared, const BackwardParameters& b, Turn turn, int count) {
  turn.await(b);
  await_step(shared.share_written, count);
  fence_sends();
  send_floats(slab_sums(b, turn.slab), shared.dq[count & (kDqStages - 1)], sizeof(shared.dq[0]),
              turn.adds());
  wait_for_sends_to_leave();
  shared.share_allowed[count & 1].arrive();
  if (turn.is_awaited()) wait_for_sends(), fence_sends(), turn.pass(b);
}

DEVICE void run_writer(SharedStorage& shared, const BackwardParameters& b, int writer) {
  int count = 0;
  for_each_work(shared, [&](const Work& work) {
    if (lane_index() != 0) return;
    for (Steps steps(b, work.tile); !steps.empty(); ++count) {
      const Step step = steps.take();
      if ((count & 1) == writer) write_step(shared, b, {steps.slab(step), steps.rank(step)}, count);
    }
  });
  if (lane_index() == 0) wait_for_sends();
}

}  // namespace tilewright::kernel
