// What the simulator and the kernels that it has compiled share.
#pragma once

struct SimulatedIndex {
  unsigned x;
};

struct SimulatedBlock {
  SimulatedIndex thread;
  SimulatedIndex index;
  SimulatedIndex size;
  /// Returns once every thread of the block has called it, and gives what thread `partner` has offered.
  unsigned long long (*barrier)(unsigned long long value, unsigned partner);
};

struct SimulatedKernel {
  void (*run)(SimulatedBlock* block, void** arguments);
  int argument_count;
  int block_limit;
};
