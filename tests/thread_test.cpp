#include <sched.h>

#include <atomic>
#include <ctime>
#include <tfx/core/cgroup.hpp>
#include <thread>

#include "support/common.hpp"

using namespace test;

TEST_CASE("A pool covers each item once, for several callers at a time") {
  tfx::ThreadPool pool(5);
  std::atomic<size_t> faults = 0;
  const auto caller = [&] {
    for (size_t count = 0; count < 500; ++count) {
      std::vector<std::atomic<int>> visits(count);
      std::array<std::atomic<int>, 5> busy{};
      pool.run(count, [&](size_t begin, size_t end, size_t worker) {
        if (busy.at(worker)++ != 0) ++faults;
        for (size_t i = begin; i < end; ++i) ++visits[i];
        --busy.at(worker);
      });
      if (std::count(visits.begin(), visits.end(), 1) != std::ssize(visits)) ++faults;
    }
  };
  std::thread other(caller);
  caller();
  other.join();
  CHECK(faults == 0);
}

TEST_CASE("A pool passes on an exception and carries on") {
  tfx::ThreadPool pool(3);
  CHECK_THROWS_AS(pool.run(100, [](size_t, size_t, size_t) { throw std::range_error("thrown"); }), std::range_error);
  std::atomic<size_t> items = 0;
  pool.run(100, [&](size_t begin, size_t end, size_t) { items += end - begin; });
  CHECK(items == 100);
}

TEST_CASE("The others take all that a thread has not claimed while it is held up") {
  tfx::ThreadPool pool(4);
  constexpr size_t count = 1000;
  std::atomic<size_t> done = 0;
  std::atomic<bool> held = false;
  size_t held_items = 0;
  pool.run(count, [&](size_t begin, size_t end, size_t worker) {
    if (worker == 1 && !held) {
      held_items = end - begin;
      held = true;
      while (done < count - held_items) std::this_thread::yield();
    }
    while (!held) std::this_thread::yield();
    done += end - begin;
  });
  CHECK(done == count);
  CHECK(held_items == count / 8);
}

TEST_CASE("A loop may have more items than 32 bits can count") {
  tfx::ThreadPool pool(3);
  const size_t count = GENERATE(size_t{UINT32_MAX}, (size_t{5} << 32) + 3, SIZE_MAX);
  std::atomic<size_t> items = 0;
  pool.run(count, [&](size_t begin, size_t end, size_t) { items += end - begin; });
  CHECK(items == count);
}

TEST_CASE("Idle threads sleep") {
  tfx::ThreadPool pool(4);
  pool.run(100, [](size_t, size_t, size_t) {});
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
  CHECK(std::clock() - before < CLOCKS_PER_SEC / 20);  // CPU time, whatever the machine's load
}

#ifdef CPU_SET
TEST_CASE("The default thread count follows the affinity mask") {
  size_t count = 0;
  std::thread([&] {
    cpu_set_t one{};
    CPU_SET(static_cast<size_t>(::sched_getcpu()), &one);
    if (::sched_setaffinity(0, sizeof one, &one) == 0) count = tfx::default_thread_count();
  }).join();
  CHECK(count == 1);
}
#endif

TEST_CASE("The tightest cgroup limit counts") {
  const TemporaryFolder root;
  fs::create_directories(root / "a/b");
  fs::create_directories(root / "cpu,cpuacct/c");
  write_file(root / "a/cpu.max", "250000 100000\n");
  write_file(root / "a/b/cpu.max", "max 100000\n");
  write_file(root / "a/b/memory.max", "1000\n");
  write_file(root / "cpu,cpuacct/c/cpu.cfs_quota_us", "50000\n");
  write_file(root / "cpu,cpuacct/c/cpu.cfs_period_us", "100000\n");
  const auto limits = [&](std::string_view membership) {
    write_file(root / "self", membership);
    return tfx::detail::cgroup_limits(root / "self", root.path());
  };
  CHECK(limits("0::/a/b\n").cpus == 3U);
  CHECK(limits("0::/a/b\n").memory == 1000U);
  CHECK(limits("5:memory:/\n4:cpu,cpuacct:/c\n").cpus == 1U);
  CHECK_FALSE(limits("0::/\n").cpus);
}

TEST_CASE("A cgroup's free memory includes its cached files") {
  const TemporaryFolder root;
  fs::create_directories(root / "a/b");
  fs::create_directories(root / "memory/c");
  write_file(root / "a/memory.max", "9000\n");
  write_file(root / "a/memory.current", "8500\n");
  write_file(root / "a/memory.stat", "anon 6000\nfile 2500\nshmem 500\ninactive_file 1200\nactive_file 800\n");
  write_file(root / "a/b/memory.max", "max\n");
  write_file(root / "a/b/memory.high", "4000\n");
  write_file(root / "memory/memory.limit_in_bytes", "9223372036854771712\n");
  write_file(root / "memory/c/memory.limit_in_bytes", "700\n");
  write_file(root / "memory/c/memory.usage_in_bytes", "650\n");
  write_file(root / "memory/c/memory.stat", "active_file 10\ntotal_active_file 30\ntotal_inactive_file 20\n");
  const auto free_memory = [&](std::string_view membership) {
    write_file(root / "self", membership);
    return tfx::detail::cgroup_limits(root / "self", root.path()).memory;
  };
  CHECK(free_memory("0::/a/b\n") == 2500U);
  CHECK(free_memory("4:memory:/c\n") == 100U);
  CHECK_FALSE(free_memory("4:memory:/\n"));
}
