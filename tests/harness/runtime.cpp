// Runs a kernel on the host, one fibre per CUDA thread, and checks its every memory access.
//
// Blocks run one after another. In a block, one warp runs until it waits at a barrier, then the
// next. In a warp, each lane runs to the next collective and hands over to the next lane. All three
// orders change from launch to launch.
#include "runtime.h"

#include <link.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <vector>

extern "C" {
Dim3 threadIdx, blockIdx, blockDim, gridDim;
int harness_options[16];
}

namespace {

constexpr int WARP = 32, MAX_THREADS = 1024, MAX_SHARED = 227 << 10;
constexpr int STACK_BYTES = (32 << 10) + 320;  // the odd part spreads stack tops over cache sets
constexpr int JUNK = 0x7b;

// ---- Fibres

#ifdef __x86_64__
using Context = void*;
extern "C" void harness_switch(Context* from, Context* to);
asm(".text\n.hidden harness_switch\nharness_switch:\n"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp, (%rdi); mov (%rsi), %rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
void start_context(Context& context, char* stack, void (*entry)()) {
    void** top = reinterpret_cast<void**>(stack + STACK_BYTES) - 2;
    *top = reinterpret_cast<void*>(entry);
    context = top - 6;
}
#else
using Context = ucontext_t;
void harness_switch(Context* from, Context* to) { swapcontext(from, to); }
void start_context(Context& context, char* stack, void (*entry)()) {
    getcontext(&context);
    context.uc_stack = {stack, 0, STACK_BYTES};
    makecontext(&context, entry, 0);
}
#endif

enum State { RUNNING, AT_COLLECTIVE, AT_BARRIER, EXITED };
struct Fibre {
    Context context;
    State state;
    Collective kind;
    int source_lane;
    Word value, result;
    double a, b, c[2];
};

alignas(64) char stacks[MAX_THREADS][STACK_BYTES];
alignas(64) char dynamic_shared[MAX_SHARED];
Fibre fibres[MAX_THREADS];
Context scheduler;
const Kernel* kernel;
void** arguments;
unsigned thread, lane_flip;  // lanes run in the order 0 ^ lane_flip, 1 ^ lane_flip, ...
char failure[200];
void* failure_site;

[[noreturn]] void fail(const char* what, void* site) {
    snprintf(failure, sizeof failure, "%s (block %u,%u, thread %u)", what, blockIdx.x, blockIdx.y,
             thread);
    failure_site = site;
    harness_switch(&fibres[thread].context, &scheduler);
    __builtin_unreachable();
}

// Resumes the warp's next live lane, from `position` in its order on, or else the scheduler.
inline void resume(Context* from, unsigned first_thread, unsigned position) {
    for (; position < WARP; ++position) {
        threadIdx.x = thread = first_thread + (position ^ lane_flip);
        if (fibres[thread].state != EXITED) return harness_switch(from, &fibres[thread].context);
    }
    harness_switch(from, &scheduler);
}

inline void wait(State state) {
    fibres[thread].state = state;
    resume(&fibres[thread].context, thread & -WARP, (thread % WARP ^ lane_flip) + 1);
}

void fibre_main() {
    kernel->run(arguments);
    wait(EXITED);
}

// ---- Memory checks
//
// A clock ticks at each synchronisation. An earlier access is ordered before the running thread's
// if it is the thread's own, or from an earlier launch, or from this block before its last barrier,
// or from this warp before its last __syncwarp. Shuffles order nothing. Accesses are remembered in
// a table that forgets on collision, so a report is always true and a rare race may be missed.

Word now = 1, launch_start, block_start, last_barrier, last_warp_sync[MAX_THREADS / WARP];

struct Access {
    Word time : 52, thread : 11, atomic : 1;
};
struct Cell {
    const char* address;
    Access write, read;
};
Cell cells[1 << 15];

const Range *arrays, *recent_array;
int array_count;
Range launch_shared;
std::vector<Range> constants;
std::vector<Word> static_touched,
    dynamic_touched(MAX_SHARED / 4);  // per word: the last block_start

inline bool holds(Range range, const char* address, int bytes) {
    return address >= range.begin && address + bytes <= range.end;
}

inline bool ordered(Access past, Word horizon) {
    if (past.time < horizon) return true;
    if (past.time < block_start) return false;
    return past.thread == thread || past.time < last_barrier ||
           (past.thread / WARP == thread / WARP && past.time < last_warp_sync[thread / WARP]);
}

// Shared memory turns to junk when a block first touches it.
inline void spoil(Range range, Word* touched, char* address, int bytes) {
    for (long word = (address - range.begin) / 4; range.begin + 4 * word < address + bytes;
         ++word) {
        if (touched[word] != block_start) memset(range.begin + 4 * word, JUNK, 4);
        touched[word] = block_start;
    }
}

inline bool in_array(const char* address, int bytes) {
    if (holds(*recent_array, address, bytes)) return true;
    for (int i = 0; i < array_count; ++i)
        if (holds(arrays[i], address, bytes)) return recent_array = arrays + i, true;
    return false;
}

enum Mode { READ, WRITE, ATOMIC };

template <Mode mode>
inline void check(char* address, int bytes, int alignment, void* site) {
    if (Word(address - stacks[thread]) < STACK_BYTES) return;
    Word horizon = block_start;
    if (holds(kernel->static_shared, address, bytes)) {
        spoil(kernel->static_shared, static_touched.data(), address, bytes);
    } else if (holds(launch_shared, address, bytes)) {
        spoil(launch_shared, dynamic_touched.data(), address, bytes);
    } else if (in_array(address, bytes)) {
        horizon = launch_start;
    } else {
        for (Range range : constants)
            if (mode == READ && holds(range, address, bytes)) return;
        fail(mode == READ ? "read out of bounds" : "write out of bounds", site);
    }
    if (Word(address) % alignment) fail("misaligned access", site);

    Cell& cell = cells[(Word(address) / 2 + (Word(address) >> 16) * 0x9e37) % std::size(cells)];
    if (cell.address != address) cell = {address, {}, {}};
    if (!(mode == ATOMIC && cell.write.atomic) && !ordered(cell.write, horizon))
        fail("race with another thread's write", site);
    bool read_is_ordered = ordered(cell.read, horizon);
    if (mode != READ && !read_is_ordered) fail("race with another thread's read", site);
    if (mode != READ) cell.write = {now, thread, mode == ATOMIC};
    else if (read_is_ordered) cell.read = {now, thread, false};
}

// ---- Scheduling

// mma.m8n8k4.row.col: lane 4i + k holds A[i][k], B[k][i], C[i][2k] and C[i][2k + 1].
void multiply_matrices(Fibre* lanes) {
    for (int i = 0; i < 8; ++i)
        for (int j = 0; j < 8; ++j)
            for (int k = 0; k < 4; ++k)
                lanes[4 * i + j / 2].c[j % 2] += lanes[4 * i + k].a * lanes[4 * j + k].b;
}

// Completes the collective that a warp waits at. Returns false if its lanes disagree on it.
bool complete_collective(int warp) {
    Fibre* lanes = fibres + warp * WARP;
    Collective kind = lanes->kind;
    long long total = kind == ADD ? 0 : lanes->value;
    for (int i = 0; i < WARP; ++i) {
        if (lanes[i].state != AT_COLLECTIVE || lanes[i].kind != kind) return false;
        long long value = lanes[i].value;
        total = kind == ADD   ? total + value
                : kind == MIN ? std::min(total, value)
                              : std::max(total, value);
    }
    if (kind == MMA) multiply_matrices(lanes);
    if (kind == SYNC) last_warp_sync[warp] = ++now;
    for (int i = 0; i < WARP; ++i) {
        lanes[i].result = kind == SHUFFLE ? lanes[lanes[i].source_lane].value
                          : kind == MATCH ? 0
                                          : total;
        for (int j = 0; kind == MATCH && j < WARP; ++j)
            lanes[i].result |= Word(lanes[j].value == lanes[i].value) << j;
    }
    return true;
}

// Runs a warp until it exits or waits at a barrier, and says whether it waits.
bool run_warp(int warp) {
    Fibre* lanes = fibres + warp * WARP;
    auto any = [&](State state) {
        return std::any_of(lanes, lanes + WARP, [&](Fibre& f) { return f.state == state; });
    };
    if (!any(RUNNING) && !any(AT_BARRIER)) return false;
    while (true) {
        resume(&scheduler, warp * WARP, 0);
        if (*failure) return false;
        if (!any(AT_COLLECTIVE)) return any(AT_BARRIER);
        if (!complete_collective(warp)) {
            snprintf(failure, sizeof failure, "the lanes of a warp diverge at a collective");
            return false;
        }
    }
}

// The i-th of `count` items in a pseudo-random order.
Word shuffled(Word i, Word count, Word seed) {
    Word step = seed % count;
    while (std::gcd(step, count) != 1) ++step;
    return (i * step + (seed >> 20)) % count;
}

void run_block(Word seed) {
    block_start = last_barrier = ++now;
    lane_flip = seed >> 8 & (WARP - 1);
    for (unsigned t = 0; t < blockDim.x; ++t) {
        start_context(fibres[t].context, stacks[t], fibre_main);
        fibres[t].state = RUNNING;
    }
    int warps = blockDim.x / WARP;
    for (bool waiting = true; waiting && !*failure; last_barrier = ++now) {
        waiting = false;
        for (int i = 0; i < warps && !*failure; ++i) waiting |= run_warp(shuffled(i, warps, seed));
    }
}

int find_constants(dl_phdr_info* library, size_t, void*) {
    constants.clear();
    bool has_kernel = false;
    for (int i = 0; i < library->dlpi_phnum; ++i) {
        const auto& segment = library->dlpi_phdr[i];
        char* begin = reinterpret_cast<char*>(library->dlpi_addr + segment.p_vaddr);
        Range range = {begin, begin + segment.p_memsz};
        has_kernel |= holds(range, reinterpret_cast<char*>(kernel->run), 1);
        if (segment.p_type == PT_LOAD && !(segment.p_flags & PF_W)) constants.push_back(range);
    }
    return has_kernel;
}

}  // namespace

#define SITE __builtin_return_address(0)

extern "C" {

// Returns an empty string, or what went wrong with its offset in the kernel's library in `offset`.
const char* harness_launch(const Kernel* launched, void** launch_arguments, const Dim3* grid,
                           int threads, int shared_bytes, const Range* ranges, int range_count,
                           const int* options, Word seed, Word* offset) {
    memcpy(harness_options, options, sizeof harness_options);
    kernel = launched, arguments = launch_arguments, gridDim = *grid,
    blockDim = {unsigned(threads), 1, 1};
    recent_array = arrays = ranges, array_count = range_count;
    launch_shared = {dynamic_shared, dynamic_shared + shared_bytes};
    static_touched.resize((kernel->static_shared.end - kernel->static_shared.begin) / 4 + 1);
    dl_iterate_phdr(find_constants, nullptr);
    *failure = 0, failure_site = nullptr, launch_start = ++now;

    Word blocks = Word(grid->x) * grid->y * grid->z;
    for (Word i = 0; i < blocks && !*failure; ++i) {
        Word block = shuffled(i, blocks, seed);
        blockIdx = {unsigned(block % grid->x), unsigned(block / grid->x % grid->y),
                    unsigned(block / grid->x / grid->y)};
        run_block((seed + i) * 0x9e3779b97f4a7c15 >> 16);
    }
    *offset = failure_site ? static_cast<char*>(failure_site) - constants[0].begin - 1 : 0;
    return failure;
}

void harness_block_barrier() { wait(AT_BARRIER); }

Word harness_collective(unsigned mask, Collective kind, Word value, int source_lane) {
    if (mask != ~0u) fail("only collectives of whole warps are supported", SITE);
    Fibre& self = fibres[thread];
    self.kind = kind, self.value = value, self.source_lane = source_lane;
    wait(AT_COLLECTIVE);
    return self.result;
}

const double* harness_mma(double a, double b, double c0, double c1) {
    Fibre& self = fibres[thread];
    self.kind = MMA, self.a = a, self.b = b, self.c[0] = c0, self.c[1] = c1;
    wait(AT_COLLECTIVE);
    return self.c;
}

void harness_atomic(void* address, int bytes) {
    check<ATOMIC>(static_cast<char*>(address), bytes, bytes, SITE);
}
void* harness_dynamic_shared() { return dynamic_shared; }

// The hooks that -fsanitize=thread and -fsanitize=undefined call.
#define ACCESS_HOOKS(bytes)                                                              \
    void __tsan_read##bytes(char* address) { check<READ>(address, bytes, bytes, SITE); } \
    void __tsan_write##bytes(char* address) { check<WRITE>(address, bytes, bytes, SITE); }
ACCESS_HOOKS(1)
ACCESS_HOOKS(2) ACCESS_HOOKS(4) ACCESS_HOOKS(8)
    ACCESS_HOOKS(16) void __tsan_read_range(char* address, long bytes) {
    check<READ>(address, bytes, 1, SITE);
}
void __tsan_write_range(char* address, long bytes) { check<WRITE>(address, bytes, 1, SITE); }
void __tsan_init() {}

#define UNDEFINED_HOOK(name, what) \
    void __ubsan_handle_##name##_abort() { fail(what, SITE); }
UNDEFINED_HOOK(out_of_bounds, "index out of bounds")
UNDEFINED_HOOK(shift_out_of_bounds, "shift out of range")
UNDEFINED_HOOK(add_overflow, "signed overflow")
UNDEFINED_HOOK(sub_overflow, "signed overflow")
UNDEFINED_HOOK(mul_overflow, "signed overflow")
UNDEFINED_HOOK(negate_overflow, "signed overflow")
UNDEFINED_HOOK(divrem_overflow, "division by zero")
}
