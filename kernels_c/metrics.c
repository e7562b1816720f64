/* Holds an arm's block metrics in memory, so that nothing is written while timing. */
#include "syscost.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static struct sc_column *column_named(struct sc_metrics *metrics, const char *name)
{
    for (size_t i = 0; i < metrics->column_count; i++)
        if (strcmp(metrics->columns[i].name, name) == 0)
            return &metrics->columns[i];

    metrics->columns =
        sc_allocate(metrics->columns, metrics->column_count + 1, sizeof *metrics->columns);
    struct sc_column *column = &metrics->columns[metrics->column_count++];
    column->name = name;
    column->values = sc_allocate(NULL, metrics->capacity, sizeof *column->values);
    for (size_t block = 0; block < metrics->capacity; block++)
        column->values[block] = SC_MISSING;
    return column;
}

void sc_record(struct sc_metrics *metrics, const char *name, int64_t value)
{
    column_named(metrics, name)->values[metrics->blocks] = value;
}

void sc_print_metrics(const struct sc_metrics *metrics)
{
    fputc('{', sc_records);
    for (size_t i = 0; i < metrics->column_count; i++) {
        const struct sc_column *column = &metrics->columns[i];
        fprintf(sc_records, "%s\"%s\":[", i ? "," : "", column->name);
        for (size_t block = 0; block < metrics->blocks; block++) {
            if (block)
                fputc(',', sc_records);
            if (column->values[block] == SC_MISSING)
                fputs("null", sc_records);
            else
                fprintf(sc_records, "%" PRId64, column->values[block]);
        }
        fputc(']', sc_records);
    }
    fputc('}', sc_records);
}

void sc_free_metrics(struct sc_metrics *metrics)
{
    for (size_t i = 0; i < metrics->column_count; i++)
        free(metrics->columns[i].values);
    free(metrics->columns);
}
