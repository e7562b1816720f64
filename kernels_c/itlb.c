/* The `itlb` kernel: an iteration runs once through generated code that counts and jumps, from
 * line to line in a random order. With a page to each line it needs as many instruction-TLB
 * entries as lines; packed, it needs few. An arm's mprotect comes first, outside `hot_ns`. */
#include "syscost.h"

#include <errno.h>
#include <string.h>

struct itlb {
    struct sc_region *code;
    struct sc_treatment treatment;
    uint64_t hot_ticks;
};

#if defined(__x86_64__)
#define LONGEST_JUMP INT32_MAX
static void write_line(char *line, int64_t distance, bool last)
{
    static const unsigned char count_and_jump[] = {0x48, 0xff, 0xc7, 0xe9, 0, 0, 0, 0, 0xcc};
    static const unsigned char count_and_return[] = {0x48, 0x8d, 0x47, 0x01, 0xc3, 0xcc};
    int32_t from_next_instruction = (int32_t)(distance - 8);
    if (last) {
        memcpy(line, count_and_return, sizeof count_and_return); /* lea 1(%rdi), %rax; ret */
    } else {
        memcpy(line, count_and_jump, sizeof count_and_jump); /* inc %rdi; jmp */
        memcpy(line + 4, &from_next_instruction, sizeof from_next_instruction);
    }
}
#elif defined(__aarch64__)
#define LONGEST_JUMP (INT32_C(1) << 27)
static void write_line(char *line, int64_t distance, bool last)
{
    uint32_t jump = 0x14000000 | ((uint32_t)((distance - 4) / 4) & 0x03ffffff);
    uint32_t code[] = {0x91000400, last ? 0xd65f03c0 : jump}; /* add x0, x0, 1; ret or b */
    memcpy(line, code, sizeof code);
}
#else
#define LONGEST_JUMP 0
static void write_line(char *line, int64_t distance, bool last)
{
    (void)line, (void)distance, (void)last;
}
#endif

/* Lays out a chase, and turns each of its links into a jump. */
bool sc_write_code(struct sc_region *code, size_t lines, size_t spacing)
{
    if (code->nodes == lines && code->spacing == spacing)
        return true;
    if (lines * spacing > (size_t)LONGEST_JUMP)
        return sc_refuse_for("jumps", "syscost cannot generate jumps over %zu bytes for this CPU",
                             lines * spacing);
    if (mprotect(code->start, code->bytes, PROT_READ | PROT_WRITE))
        return sc_refuse("the code could not be made writable (%s)", strerror(errno));
    sc_link_chain(code, lines, spacing);
    size_t offset = 0;
    do {
        char *line = code->start + offset;
        size_t next = sc_load(line);
        write_line(line, (int64_t)next - (int64_t)offset, next == 0);
        __builtin___clear_cache(line, line + SC_LINE_BYTES);
        offset = next;
    } while (offset);
    if (mprotect(code->start, code->bytes, PROT_READ | PROT_EXEC) == 0)
        return true;
    code->nodes = 0;
    return sc_refuse_for("executable", "executable memory was refused (%s)", strerror(errno));
}

static uint64_t run(uint64_t iterations, void *state)
{
    struct itlb *itlb = state;
    uint64_t lines_run = 0, ticks = 0;
    if (!sc_flushes(&itlb->treatment)) {
        while (iterations--)
            lines_run = sc_run_code(itlb->code, lines_run);
        return lines_run;
    }
    while (iterations--) {
        sc_apply_treatment(&itlb->treatment);
        uint64_t before = sc_ticks();
        lines_run = sc_run_code(itlb->code, lines_run);
        ticks += sc_ticks() - before;
    }
    itlb->hot_ticks = ticks;
    return lines_run;
}

static bool setup(void *state, const char *arm_line)
{
    struct itlb *itlb = state;
    if (!sc_open_treatment(&itlb->treatment, arm_line, SC_FLUSH))
        return false;
    return (itlb->code = sc_open_region(arm_line, "code")) &&
           sc_write_code(itlb->code, sc_number(arm_line, "items"), sc_number(arm_line, "spacing"));
}

static void report(void *state, struct sc_metrics *metrics)
{
    const struct itlb *itlb = state;
    if (sc_flushes(&itlb->treatment))
        sc_record(metrics, "hot_ns", sc_ticks_to_ns(itlb->hot_ticks));
}

static void cleanup(void *state)
{
    sc_close_treatment(&((struct itlb *)state)->treatment);
}

const struct sc_kernel sc_itlb_kernel = {
    .name = "itlb",
    .state_bytes = sizeof(struct itlb),
    .setup = setup,
    .run = run,
    .report = report,
    .cleanup = cleanup,
};
