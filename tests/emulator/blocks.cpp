// Runs a kernel's blocks one after another, with a fiber for each thread.
//
// A warp runs from one barrier to the next before another gets its turn. Blocks, warps and lanes come in changing
// orders, so a result that depends on any of these shows as an error. The orders are the same in every run of a
// program.

#include <fmt/format.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <numeric>
#include <random>

#include "parts.hpp"

namespace emulator {
namespace {

using Jump = std::array<void*, 5>;  // GCC's and Clang's builtins save no signal mask, and hardly any register.

#if defined(__x86_64__) && __has_cpp_attribute(gnu::noipa)
/// Does what the builtins below do, but makes no call that never returns. That would have the CPU mispredict every
/// return after it.
[[gnu::noipa]] void switch_to(Jump& from, Jump& to) {
  void **saved = from.data(), **next = to.data();
  asm volatile(
      "lea 1f(%%rip), %%rax; mov %%rbp, (%0); mov %%rax, 8(%0); mov %%rsp, 16(%0);"
      "mov (%1), %%rbp; mov 16(%1), %%rsp; jmp *8(%1); 1:"
      : "+D"(saved), "+S"(next)
      :
      : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "memory", "cc");
}
#else
[[gnu::noinline]] void resume(Jump& place) { __builtin_longjmp(place.data(), 1); }

[[gnu::noinline]] void switch_to(Jump& from, Jump& to) {
  if (__builtin_setjmp(from.data()) == 0) resume(to);
}
#endif

struct Copy {
  void* to;
  const void* from;
  uint32_t group;
};

struct Thread {
  enum class State : uint8_t { ready, at_warp_meeting, at_barrier, returned };

  Jump place{};
  State state = State::returned;
  uint32_t closed_groups = 0;
  Vector<Copy> copies;
};

/// The block that is running.
struct Block {
  const Launch* launch = nullptr;
  std::array<Thread, most_threads> threads;
  size_t fibers = 0;  // This many of the threads have theirs.
  Jump scheduler{};
  std::minstd_rand random{1};  // NOLINT(bugprone-random-generator-seed)

  uint32_t lane_order = 0;  // The lane that runs i-th is i ^ this.
  std::array<void*, warp_size> lanes{};
  void (*combine)(void* const*) = nullptr;
  bool votes = false, outcome = false, has_awaited = false;

  std::byte* shared_end = fenced(most_shared_bytes) + most_shared_bytes;
  std::byte* shared = nullptr;
  Vector<std::span<std::byte>> variables;
};

Block* running = nullptr;

/// Goes on to the warp's next lane that is ready, or else back to the scheduler.
void pause(Thread::State state) {
  Block& block = *running;
  const uint32_t own = threadIdx.x, first = own / warp_size * warp_size;
  block.threads[own].state = state;
  for (uint32_t turn = (own % warp_size ^ block.lane_order) + 1; turn < warp_size; ++turn) {
    Thread& next = block.threads[first + (turn ^ block.lane_order)];
    if (next.state != Thread::State::ready) continue;
    threadIdx.x = first + (turn ^ block.lane_order);
    return switch_to(block.threads[own].place, next.place);
  }
  switch_to(block.threads[own].place, block.scheduler);
}

void fiber_main() {
  switch_to(running->threads[running->fibers].place, running->scheduler);
  while (true) {
    const Launch& launch = *running->launch;
    launch.kernel->call(launch.kernel->function, launch.argument.data());
    pause(Thread::State::returned);
  }
}

[[gnu::noinline]] void enter(const ucontext_t& context) { ::setcontext(&context); }

[[gnu::noinline]] void add_fiber() {
  constexpr size_t stack_bytes = size_t{128} << 10;
  ucontext_t context;
  ::getcontext(&context);
  // Stacks that differ by whole pages would all meet in the same lines of the cache.
  context.uc_stack = {.ss_sp = fenced(stack_bytes), .ss_flags = 0, .ss_size = stack_bytes - running->fibers % 64 * 320};
  ::makecontext(&context, fiber_main, 0);
  if (__builtin_setjmp(running->scheduler.data()) == 0) enter(context);
  ++running->fibers;
}

/// Runs a warp until each of its lanes is at a barrier or has returned.
void run_warp(Block& block, uint32_t warp) {
  const std::span<Thread> lanes = std::span(block.threads).subspan(size_t{warp} * warp_size, warp_size);
  while (true) {
    uint32_t turn = 0;
    while (turn < warp_size && lanes[turn ^ block.lane_order].state != Thread::State::ready) ++turn;
    if (turn == warp_size) return;
    threadIdx.x = warp * warp_size + (turn ^ block.lane_order);
    block.combine = nullptr;
    switch_to(block.scheduler, lanes[turn ^ block.lane_order].place);
    if (block.combine == nullptr) return;
    for (Thread& lane : lanes) {
      if (std::exchange(lane.state, Thread::State::ready) != Thread::State::at_warp_meeting) {
        fail("some lanes of a warp have missed an operation that needs all");
      }
    }
    block.combine(block.lanes.data());
  }
}

void run_block(Block& block) {
  const uint32_t count = block.launch->threads;
  std::fill(block.shared, block.shared_end, poison);
  for (const std::span<std::byte> variable : block.variables) std::ranges::fill(variable, poison);
  const std::span threads = std::span(block.threads).first(count);
  for (Thread& thread : threads) {
    thread.state = Thread::State::ready;
    thread.closed_groups = 0;
    thread.copies.clear();
  }
  std::array<uint32_t, most_threads / warp_size> all_warps{};
  const std::span warps = std::span(all_warps).first((count + warp_size - 1) / warp_size);
  std::iota(warps.begin(), warps.end(), 0);
  block.has_awaited = false;
  for (bool goes_on = true; std::exchange(goes_on, false);) {
    std::ranges::shuffle(warps, block.random);
    block.lane_order = static_cast<uint32_t>(block.random() % warp_size);
    for (const uint32_t warp : warps) run_warp(block, warp);
    block.outcome = std::exchange(block.votes, false);
    for (Thread& thread : threads) {
      if (thread.state == Thread::State::returned) continue;
      thread.state = Thread::State::ready;
      goes_on = true;
    }
  }
  if (block.launch->overlapped && !block.has_awaited)
    fail("a block of an overlapped launch has not awaited its predecessor");
}

std::array<struct sigaction, NSIG> earlier_actions{};

void on_fault(int signal) {
  if (running->launch != nullptr) fail(signal == SIGSEGV ? "an access is out of bounds" : "an access is misaligned");
  ::sigaction(signal, &earlier_actions[static_cast<size_t>(signal)], nullptr);  // The instruction is then tried again.
}

/// A test framework puts its own handlers back for each test.
void catch_faults() {
  struct sigaction action{};
  ::sigaction(SIGSEGV, nullptr, &action);
  if (action.sa_handler == on_fault) return;
  action = {};
  action.sa_handler = on_fault;
  for (const int signal : {SIGSEGV, SIGILL, SIGTRAP}) {
    ::sigaction(signal, &action, &earlier_actions[static_cast<size_t>(signal)]);
  }
}

}  // namespace

void fail(const char* fault) {
  fmt::print(stderr, "the emulated GPU: {}\n", fault);
  if (running != nullptr && running->launch != nullptr) {
    fmt::print(stderr, "  in the kernel at {}, block ({}, {}, {}), thread {}\n",
               reinterpret_cast<const void*>(running->launch->kernel->function), blockIdx.x, blockIdx.y, blockIdx.z,
               threadIdx.x);
  }
  std::abort();
}

void run(const Launch& launch) {
  if (running == nullptr) running = new (std::malloc(sizeof(Block))) Block;
  catch_faults();
  Block& block = *running;
  while (block.fibers < launch.threads) add_fiber();
  block.launch = &launch;
  block.shared = block.shared_end - (launch.shared_bytes + 15) / 16 * 16;
  gridDim = launch.blocks;
  blockDim = launch.threads;
  threadIdx = {0, 0, 0};
  // Any stride that is prime to their number visits all the blocks.
  const size_t count = size_t{gridDim.x} * gridDim.y * gridDim.z;
  size_t index = block.random() % count, stride = block.random() % count;
  while (std::gcd(stride, count) != 1) ++stride;
  for (size_t done = 0; done < count; ++done, index = (index + stride) % count) {
    blockIdx = {static_cast<uint32_t>(index % gridDim.x), static_cast<uint32_t>(index / gridDim.x % gridDim.y),
                static_cast<uint32_t>(index / gridDim.x / gridDim.y)};
    run_block(block);
  }
  block.launch = nullptr;
  ++totals.launches;
}

void meet_warp(void* own, void (*combine)(void* const*)) {
  Block& block = *running;
  if (block.combine != nullptr && block.combine != combine) fail("the lanes of a warp are at different operations");
  block.combine = combine;
  block.lanes[threadIdx.x % warp_size] = own;
  pause(Thread::State::at_warp_meeting);
}

bool meet_block(bool vote) {
  running->votes |= vote;
  pause(Thread::State::at_barrier);
  return running->outcome;
}

void* dynamic_shared() { return running->shared; }

bool declare_shared(void* variable, size_t bytes) {
  std::ranges::fill(running->variables.emplace_back(static_cast<std::byte*>(variable), bytes), poison);
  return true;
}

void check_global(const void* address, size_t alignment) {
  const int owner = owner_of(address);
  if (owner != running->launch->device && owner != pinned) fail("a kernel reads memory that is not its device's");
  if (reinterpret_cast<uintptr_t>(address) % alignment != 0) fail("an access is misaligned");
}

void check_shared(const void* address, size_t bytes) {
  const auto* first = static_cast<const std::byte*>(address);
  if (first < running->shared || first + bytes > running->shared_end)
    fail("an access to shared memory is out of bounds");
  if (reinterpret_cast<uintptr_t>(address) % bytes != 0) fail("an access is misaligned");
}

void start_copy(void* to, const void* from) {
  check_shared(to, 16);
  if (from != nullptr) check_global(from, 16);
  std::fill_n(static_cast<std::byte*>(to), 16, poison);
  Thread& thread = running->threads[threadIdx.x];
  thread.copies.push_back({to, from, thread.closed_groups});
}

void close_copy_group() { ++running->threads[threadIdx.x].closed_groups; }

void land_copies(uint32_t open_groups) {
  Thread& thread = running->threads[threadIdx.x];
  std::erase_if(thread.copies, [&](const Copy& copy) {
    if (copy.group + open_groups >= thread.closed_groups) return false;
    copy.from != nullptr ? std::memcpy(copy.to, copy.from, 16) : std::memset(copy.to, 0, 16);
    return true;
  });
}

void await_predecessor() { running->has_awaited = true; }

}  // namespace emulator
