// A stand-in for NVRTC, a thousandth of its size. Its "machine code" is the target's name, then the source.
#define __STDC_WANT_LIB_EXT2__ 1 /* asprintf */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS, OUT_OF_MEMORY, INVALID_OPTION = 5 };
typedef struct { char *source, *image; } Program;

static const int ARCHITECTURES[] = {50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 103, 120, 121};

int nvrtcGetNumSupportedArchs(int *count) { return *count = sizeof ARCHITECTURES / sizeof(int), SUCCESS; }
int nvrtcGetSupportedArchs(int *out) { return memcpy(out, ARCHITECTURES, sizeof ARCHITECTURES), SUCCESS; }

int nvrtcCreateProgram(Program **program, const char *source) {
    *program = calloc(1, sizeof **program);
    return (*program)->source = strdup(source), SUCCESS;
}

int nvrtcCompileProgram(Program *program, int count, const char **options) {
    char target[32];
    if (count != 1 || sscanf(options[0], "--gpu-architecture=%31s", target) != 1) return INVALID_OPTION;
    return asprintf(&program->image, "%s\n%s", target, program->source) < 0 ? OUT_OF_MEMORY : SUCCESS;
}

int nvrtcGetCUBINSize(Program *program, size_t *size) { return *size = strlen(program->image) + 1, SUCCESS; }
int nvrtcGetCUBIN(Program *program, char *out) { return strcpy(out, program->image), SUCCESS; }
