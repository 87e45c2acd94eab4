#include <atomic>
#include <filesystem>
#include <fstream>
#include <map>
#include <numeric>
#include <thread>

#include "backends/cpu/threads/interruption.h"
#include "backends/cpu/threads/memory_guard.h"
#include "backends/cpu/threads/pool_handle.h"
#include "backends/cpu/threads/processors.h"
#include "backends/cpu/threads/thread_pool.h"
#include "support/tensors.h"

namespace lowbeam::cpu {
namespace {

TEST(PoolHandle, RunsEachTaskOnceAndOneAtATimeOnEachThread) {
  for (const int threads : {1, 2, 16}) {
    ThreadPool thread_pool(threads);
    PoolHandle pool(thread_pool);
    std::vector<std::atomic<int>> busy(threads);
    for (int64_t count = 0; count < 300; ++count) {
      std::vector<int> runs(count);
      pool.run(count, [&](int64_t task, int thread) {
        EXPECT_EQ(++busy.at(thread), 1);
        ++runs.at(task);
        --busy[thread];
      });
      ASSERT_EQ(runs, std::vector<int>(count, 1));
    }
  }
}

TEST(PoolHandle, RunsEachTaskOnceWhetherOrNotThreadsAreLent) {
  int requests = 0;
  ThreadPool thread_pool(2, [&](int /*threads*/, FunctionRef<void(int)> work) {
    if (++requests % 3 == 0) return false;
    const std::jthread lent([&] { work(1); });
    work(0);
    return true;
  });
  PoolHandle pool(thread_pool);
  std::array<std::atomic<int>, 2> busy{};
  for (int round = 0; round < 300; ++round) {
    std::vector<int> runs(50);
    pool.run(std::ssize(runs), [&](int64_t task, int thread) {
      EXPECT_EQ(++busy.at(thread), 1);
      ++runs.at(task);
      --busy[thread];
    });
    ASSERT_EQ(runs, std::vector<int>(runs.size(), 1));
  }
}

TEST(PoolHandle, PortionsCoverEachItemOnce) {
  constexpr int64_t kItems = 50;
  for (const int threads : {1, 2, 16}) {
    ThreadPool thread_pool(threads);
    PoolHandle pool(thread_pool);
    for (int64_t round = 0; round < 300; ++round) {
      const int64_t count = round % 7;
      std::vector<int> runs(count * kItems);
      pool.run(count, 1 + round % 11, [&](const Portion& portion, int /*thread*/) {
        const auto [first, items] = portion.of(kItems, 6);
        for (int64_t i = first; i < first + items; ++i) ++runs.at(portion.task * kItems + i);
      });
      ASSERT_EQ(runs, std::vector<int>(count * kItems, 1));
    }
  }
}

TEST(PoolHandle, RethrowsTheFirstTasksError) {
  ThreadPool thread_pool(4);
  PoolHandle pool(thread_pool);
  const auto failing = [](int64_t task, int /*thread*/) {
    if (task % 10 == 7) fail("task {}", task);
  };
  for (int round = 0; round < 20; ++round) ASSERT_EQ(testing::error_from([&] { pool.run(100, failing); }), "task 7");
}

TEST(PoolHandle, CallersShareAThreadPool) {
  for (const int threads : {1, 2, 4, 16}) {
    ThreadPool thread_pool(threads);
    std::vector<std::jthread> callers(6);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        for (int64_t count = 0; count < 200; ++count) {
          PoolHandle pool(thread_pool);
          std::vector<int> runs(count);
          std::vector<int64_t> by_thread(threads);
          pool.run(count, [&](int64_t task, int thread) {
            ++runs.at(task);
            ++by_thread.at(thread);
          });
          ASSERT_EQ(runs, std::vector<int>(count, 1));
          ASSERT_EQ(std::accumulate(by_thread.begin(), by_thread.end(), int64_t{0}), count);
        }
      });
    }
  }
}

TEST(PoolHandle, CanBeInterruptedInALoopAndStaysUsable) {
  for (const int threads : {1, 3}) {
    ThreadPool thread_pool(threads);
    const std::function<bool()> should_stop = [caller = std::this_thread::get_id()] {
      EXPECT_EQ(std::this_thread::get_id(), caller);
      return true;
    };
    Interruption interruption(should_stop);
    PoolHandle pool(thread_pool, &interruption);
    constexpr int kTasks = 100'000;
    std::atomic<int> done = 0;
    const auto slow = [&](int64_t /*task*/, int /*thread*/) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      ++done;
    };
    EXPECT_THROW(pool.run(kTasks, slow), Interrupted);
    EXPECT_LT(done.exchange(0), kTasks);
    PoolHandle(thread_pool).run(10, slow);
    EXPECT_EQ(done, 10);
  }
}

using Files = std::map<std::string, std::string>;

/// Calls `read` on a temporary folder that holds these files.
auto with_files(const Files& files, const auto& read) {
  const std::filesystem::path root = ::testing::TempDir() + "cgroups-" + std::to_string(getpid());
  for (const auto& [path, content] : files) {
    std::filesystem::create_directories((root / path).parent_path());
    std::ofstream(root / path) << content;
  }
  const auto result = read(root);
  std::filesystem::remove_all(root);
  return result;
}

std::optional<int> quota_with(const Files& files) { return with_files(files, cgroup_quota); }

TEST(MemoryGuard, ReadsTheTightestCgroupLimit) {
  const auto of_1000_and_100 = [](const std::string& root) { return usable_memory(1000, 100, root); };
  EXPECT_EQ(with_files({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/memory.max", "max\n"}}, of_1000_and_100), 1100);
  EXPECT_EQ(with_files({{"proc/self/cgroup", "0::/pod/job\n"},
                        {"sys/fs/cgroup/pod/job/memory.max", "800\n"},
                        {"sys/fs/cgroup/pod/job/memory.swap.max", "0\n"},
                        {"sys/fs/cgroup/pod/memory.max", "300\n"}},
                       of_1000_and_100),
            300);
  EXPECT_EQ(with_files({{"proc/self/cgroup", "4:cpu:/other\n3:memory:/docker/1f\n"},
                        {"sys/fs/cgroup/memory/memory.limit_in_bytes", "500\n"},
                        {"sys/fs/cgroup/memory/memory.memsw.limit_in_bytes", "550\n"}},
                       of_1000_and_100),
            550);
}

TEST(Processors, ReadTheTightestCgroupQuota) {
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "max 100000\n"}}), std::nullopt);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/pod/job\n"},
                        {"sys/fs/cgroup/pod/job/cpu.max", "800000 100000\n"},
                        {"sys/fs/cgroup/pod/cpu.max", "250000 100000\n"}}),
            3);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/1f\n"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}}),
            1);
}

TEST(Processors, FollowTheAffinityMask) {
  cpu_set_t before;
  ASSERT_EQ(sched_getaffinity(0, sizeof(before), &before), 0);
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
  EXPECT_EQ(usable_processors(), 1);
  sched_setaffinity(0, sizeof(before), &before);
}

}  // namespace
}  // namespace lowbeam::cpu
