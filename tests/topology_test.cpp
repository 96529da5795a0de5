#include <sched.h>

#include <latch>
#include <map>
#include <numeric>
#include <set>
#include <tfx/core/numa.hpp>
#include <tfx/core/topology.hpp>

#include "support/common.hpp"

using namespace test;

namespace {

using tfx::Pinning;
using tfx::detail::Topology;
using CpuList = std::vector<size_t>;

/// A folder like /sys/devices.
class FakeDevices {
 public:
  FakeDevices& file(const std::string& path, const std::string& line) {
    fs::create_directories((root_ / path).parent_path());
    write_file(root_ / path, line + "\n");
    return *this;
  }
  FakeDevices& cpu_file(size_t cpu, std::string_view name, const std::string& line) {
    return file(fmt::format("system/cpu/cpu{}/{}", cpu, name), line);
  }
  FakeDevices& siblings(size_t a, size_t b) {
    const std::string list = fmt::format("{}{}{}", a, b == a + 1 ? '-' : ',', b);
    return cpu_file(a, "topology/thread_siblings_list", list).cpu_file(b, "topology/thread_siblings_list", list);
  }

  Topology read(const CpuList& allowed) const { return Topology::read(root_.path(), allowed); }
  Topology read_first(size_t count) const {
    CpuList all(count);
    std::iota(all.begin(), all.end(), size_t{0});
    return read(all);
  }

 private:
  TemporaryFolder root_;
};

std::vector<CpuList> cpus_of(const Topology& topology, size_t threads, Pinning pinning = Pinning::cores) {
  std::vector<CpuList> cpus;
  for (const auto& place : topology.place(threads, pinning)) cpus.push_back(place.cpus);
  return cpus;
}

/// Returns the first items that each thread claims. None goes on before all have some, so nothing has been stolen.
std::vector<std::pair<size_t, size_t>> first_claims(tfx::ThreadPool& pool, const std::vector<size_t>& ends) {
  std::vector<std::pair<size_t, size_t>> claims(pool.size());
  std::latch all_started(static_cast<ptrdiff_t>(pool.size()));
  pool.run_by_node(ends, [&](size_t begin, size_t end, size_t worker) {
    if (claims[worker].second != 0) return;
    claims[worker] = {begin, end};
    all_started.arrive_and_wait();
  });
  return claims;
}

}  // namespace

TEST_CASE("Two sockets with hyperthreads get a thread for each core") {
  FakeDevices devices;
  for (size_t core = 0; core < 8; ++core) devices.siblings(core, core + 8);
  // Node 1 has only memory.
  devices.file("system/node/online", "0-2").file("system/node/node0/cpulist", "0-3,8-11");
  devices.file("system/node/node1/cpulist", "").file("system/node/node2/cpulist", "4-7,12-15");
  Topology whole = devices.read_first(16);
  CHECK(whole.default_threads() == 8);
  CHECK(cpus_of(whole, 8)[5] == CpuList{5, 13});
  CHECK(cpus_of(whole, 4) == std::vector<CpuList>{{0, 8, 1, 9}, {2, 10, 3, 11}, {4, 12, 5, 13}, {6, 14, 7, 15}});
  CHECK(cpus_of(whole, 2, Pinning::nodes)[1] == CpuList{4, 12, 5, 13, 6, 14, 7, 15});
  CHECK(cpus_of(whole, 3, Pinning::none) == std::vector<CpuList>(3));
  CHECK(whole.place(2, Pinning::nodes)[1].node == 2);
  for (const size_t threads : {16U, 40U}) {
    std::map<CpuList, size_t> load;
    for (const CpuList& cpus : cpus_of(whole, threads)) ++load[cpus];
    CHECK(load.size() == 8);
    for (const auto& [cpus, sharers] : load) CHECK(sharers == threads / 8);
  }
  whole.quota = 3;
  CHECK(whole.default_threads() == 3);

  const Topology masked = devices.read({2, 3, 10, 12});
  CHECK(masked.default_threads() == 3);
  CHECK(cpus_of(masked, 3) == std::vector<CpuList>{{2, 10}, {3}, {12}});
  CHECK(cpus_of(masked, 3, Pinning::nodes) == std::vector<CpuList>{{2, 10, 3}, {2, 10, 3}, {12}});
}

TEST_CASE("Intel's efficiency cores come last, and weigh half") {
  FakeDevices devices;
  devices.siblings(0, 1).siblings(2, 3).file("cpu_atom/cpus", "4-7");
  const Topology hybrid = devices.read_first(8);
  CHECK(hybrid.default_threads() == 6);
  CHECK(cpus_of(hybrid, 2) == std::vector<CpuList>{{0, 1}, {2, 3}});
  CHECK(cpus_of(hybrid, 3)[2] == CpuList{4, 5, 6, 7});
  const auto places = hybrid.place(6, Pinning::none);
  CHECK(places[1].weight == 2 * places[2].weight);
}

TEST_CASE("Arm's little cores get no thread by default") {
  FakeDevices devices;
  for (size_t cpu = 0; cpu < 8; ++cpu)
    devices.cpu_file(cpu, "cpu_capacity", cpu < 4 ? "280" : cpu < 7 ? "855" : "1024");
  const Topology phone = devices.read_first(8);
  CHECK(phone.default_threads() == 4);
  CHECK(cpus_of(phone, 2) == std::vector<CpuList>{{7}, {4, 5, 6}});
  CHECK(devices.read_first(4).default_threads() == 4);
}

TEST_CASE("A topology without files, or with damaged ones, has a core for each CPU") {
  FakeDevices devices;
  CHECK(devices.read_first(5).default_threads() == 5);
  CHECK(devices.read({}).default_threads() == 1);
  devices.file("system/node/online", "0-").file("cpu_atom/cpus", "none").cpu_file(0, "cpu_capacity", "0");
  devices.cpu_file(1, "topology/thread_siblings_list", "1,7-99999999999");
  CHECK(cpus_of(devices.read_first(3), 3) == std::vector<CpuList>{{0}, {1}, {2}});
}

TEST_CASE("Threads start on ranges that follow their weights and their nodes") {
  using Claims = std::vector<std::pair<size_t, size_t>>;
  // No machine has these CPUs, so the threads stay where they are. Each first claims half of its range.
  const Topology topology{{{{8000}, 0}, {{8001}, 1}, {{8002}, 1}, {{8003}, 0, 512}}};
  const auto claims = [&](Pinning pinning, const std::vector<size_t>& ends) {
    tfx::ThreadPool pool(0, pinning, topology);
    return first_claims(pool, ends);
  };
  CHECK(claims(Pinning::none, {140}) == Claims{{0, 20}, {40, 60}, {80, 100}, {120, 130}});
  CHECK(claims(Pinning::nodes, {120, 140}) == Claims{{0, 40}, {80, 100}, {120, 125}, {130, 135}});
  CHECK(claims(Pinning::none, {120, 140}) == claims(Pinning::none, {140}));

  const tfx::ThreadPool pool(0, Pinning::nodes, topology);
  REQUIRE(pool.nodes().size() == 2);
  CHECK(pool.nodes().start(1, 140) == 60);
}

TEST_CASE("A thread steals within its node first") {
  const Topology topology{{{{8000}, 0}, {{8001}, 0}, {{8002}, 1}, {{8003}, 1}}};
  tfx::ThreadPool pool(0, Pinning::nodes, topology);
  // The others hold their first 5 items while worker 1 does the remaining 25.
  std::latch all_started(4), finished(1);
  std::vector<size_t> items;
  pool.run_by_node(std::vector<size_t>{20, 40}, [&](size_t begin, size_t end, size_t worker) {
    if (worker != 1 || items.empty()) all_started.arrive_and_wait();
    if (worker != 1) return finished.wait();
    for (size_t item = begin; item < end; ++item) items.push_back(item);
    if (items.size() == 25) finished.count_down();
  });
  REQUIRE(items.size() == 25);
  CHECK(std::ranges::is_sorted(std::span(items).first(10)));
  CHECK(std::ranges::is_partitioned(items, [](size_t item) { return item < 20; }));
}

#ifdef CPU_COUNT
TEST_CASE("Pinning keeps a pool's own threads to their cores, and leaves the caller alone") {
  const auto allowed_here = [] {
    std::set<size_t> cpus;
    for (const auto& core : Topology::of_this_thread().cores) cpus.insert(core.cpus.begin(), core.cpus.end());
    return cpus;
  };
  const std::set<size_t> before = allowed_here();
  tfx::ThreadPool pool(2, Pinning::cores);
  std::array<std::set<size_t>, 2> during;
  std::latch both_started(2);
  pool.run(2, [&](size_t, size_t, size_t worker) {
    both_started.arrive_and_wait();
    during.at(worker) = allowed_here();
  });
  const CpuList expected = cpus_of(Topology::of_this_thread(), 2)[1];
  CHECK(during[1] == std::set(expected.begin(), expected.end()));
  CHECK(during[0] == before);
  CHECK(allowed_here() == before);
}
#endif
