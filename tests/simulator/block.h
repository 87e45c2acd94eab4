// The interface between the simulator and the kernels that it compiles.
#pragma once

struct SimulatedIndex {
  unsigned x;
};

struct SimulatedBlock {
  SimulatedIndex thread;
  SimulatedIndex index;
  SimulatedIndex size;
  /// Waits until every thread of the block has called it, and returns the value that thread `partner` passed.
  unsigned long long (*barrier)(unsigned long long value, unsigned partner);
};

struct SimulatedKernel {
  void (*run)(SimulatedBlock* block, void** arguments);
  int argument_count;
  int block_limit;
};
