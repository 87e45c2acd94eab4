// The interface between the simulator and the kernels that it compiles.
#pragma once

struct SimulatedIndex {
  unsigned x;
};

struct SimulatedMessage {
  unsigned words[6];
};

struct SimulatedBlock {
  SimulatedIndex thread;
  SimulatedIndex index;
  SimulatedIndex size;
  /// Waits until every thread of the block has called it.
  void (*barrier)();
  /// Waits until every lane of the warp has called it, and returns what each passed. That lasts until the next call.
  const SimulatedMessage* (*exchange)(SimulatedMessage own);
};

struct SimulatedKernel {
  void (*run)(SimulatedBlock* block, void** arguments);
  int argument_count;
  int block_limit;
};
