#include <stdlib.h>
#include <string.h>

#include "program.h"

enum { DEFAULT_RUNS = 10, MOST_RUNS = 100000 };

const char USAGE[] =
    "Runs a Ridgefuse bundle without Python.\n"
    "\n"
    "usage: ridgefuse-run describe [-o FILE] [--device DEVICE]\n"
    "       ridgefuse-run run MODEL.rfz [--input NAME=FILE.npy]... [--zeros] [-o FOLDER]\n"
    "                     [--timings FILE [--runs N]] [--cache FILE] [--device DEVICE]\n"
    "\n"
    "  --input NAME=FILE  an input's array; give one for each input\n"
    "  --zeros            use zeros for the inputs that were not given\n"
    "  -o, --output PATH  the description's file, or the folder for the outputs' .npy files\n"
    "  --timings FILE     time each kernel, and write the times as JSON\n"
    "  --runs N           how many runs to time after warming up (10)\n"
    "  --cache FILE       keep the compiled shaders there, for a quicker start next time\n"
    "  --device DEVICE    an index or a part of a name\n"
    "\n"
    "Exit codes: 0 done, 2 bad input or usage, 3 no device or the device failed.\n";

static bool misused(rf_error *error, const char *word, const char *complaint) {
    return rf_fail(error, RF_ERROR_INPUT, "'%.200s' %s. See: ridgefuse-run --help", word, complaint);
}

static bool is_either(const char *word, const char *one, const char *other) {
    return !strcmp(word, one) || !strcmp(word, other);
}

static bool parse_runs(arguments *parsed, const char *text, rf_error *error) {
    if (!parsed->timings)
        return misused(error, "--runs", "needs --timings");
    unsigned long runs = strtoul(text, NULL, 10);
    if (text[strspn(text, "0123456789")] || runs < 1 || runs > MOST_RUNS)
        return misused(error, text, "is not a number of runs from 1 to 100000");
    parsed->runs = runs;
    return true;
}

// Where the value of an option goes, or NULL if the command has no such option.
static const char **place_of(arguments *parsed, const char *option, const char **runs) {
    if (is_either(option, "-o", "--output"))
        return &parsed->output;
    if (!strcmp(option, "--device"))
        return &parsed->device;
    if (parsed->command != RUN)
        return NULL;
    if (!strcmp(option, "--input"))
        return &parsed->inputs[parsed->input_count++];
    if (!strcmp(option, "--cache"))
        return &parsed->cache;
    if (!strcmp(option, "--timings"))
        return &parsed->timings;
    return strcmp(option, "--runs") ? NULL : runs;
}

bool parse_arguments(arguments *parsed, int count, char **words, rf_pool *pool, rf_error *error) {
    *parsed = (arguments){.command = HELP, .runs = DEFAULT_RUNS};
    for (int i = 1; i < count; i++)
        if (is_either(words[i], "-h", "--help"))
            return true;
    if (count < 2)
        return misused(error, "ridgefuse-run", "needs a command: describe or run");
    if (!is_either(words[1], "describe", "run"))
        return misused(error, words[1], "is not a command");
    parsed->command = strcmp(words[1], "run") ? DESCRIBE : RUN;
    RF_TRY(RF_NEW(pool, parsed->inputs, (uint64_t)count, error));

    const char *runs = NULL;
    for (int i = 2; i < count; i++) {
        const char *word = words[i], **place = place_of(parsed, word, &runs);
        if (place && (i + 1 == count || !*words[i + 1]))
            return misused(error, word, "needs a value");
        if (place && *place)
            return misused(error, word, "was given twice");
        if (place)
            *place = words[++i];
        else if (parsed->command == RUN && !strcmp(word, "--zeros"))
            parsed->zeros = true;
        else if (parsed->command == RUN && !parsed->bundle && word[0] != '-')
            parsed->bundle = word;
        else
            return misused(error, word, "was not expected");
    }
    if (parsed->command == RUN && !parsed->bundle)
        return misused(error, "run", "needs a bundle");
    return !runs || parse_runs(parsed, runs, error);
}
