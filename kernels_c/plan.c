/* Reads the key=value words of a plan line. */
#include "syscost.h"

#include <stdlib.h>
#include <string.h>

static const char *find_value(const char *line, const char *key)
{
    size_t length = strlen(key);
    for (const char *space = strchr(line, ' '); space; space = strchr(space + 1, ' '))
        if (strncmp(space + 1, key, length) == 0 && space[1 + length] == '=')
            return space + length + 2;
    return NULL;
}

bool sc_has(const char *line, const char *key)
{
    return find_value(line, key) != NULL;
}

void sc_word(const char *line, const char *key, char *word, size_t size)
{
    const char *value = find_value(line, key);
    size_t length = value ? strcspn(value, " \n") : 0;
    if (length == 0 || length >= size)
        sc_die("the plan has no usable %s in: %s", key, line);
    memcpy(word, value, length);
    word[length] = '\0';
}

bool sc_is(const char *line, const char *key, const char *word)
{
    char found[64];
    sc_word(line, key, found, sizeof found);
    return strcmp(found, word) == 0;
}

uint64_t sc_number(const char *line, const char *key)
{
    char digits[20];
    sc_word(line, key, digits, sizeof digits);
    if (digits[strspn(digits, "0123456789")])
        sc_die("the plan's %s is not a whole number in: %s", key, line);
    return strtoull(digits, NULL, 10);
}
