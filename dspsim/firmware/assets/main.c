/* The command line of the POSIX build. Exit status: 0 done, 1 the check failed, 2 bad input. */
#include <errno.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "network.h"
#include "port_posix.h"

static const char USAGE[] = "usage: network INPUT.bin OUTPUT.bin\n"
                            "       network --check INPUT.bin EXPECTED.bin TOLERANCE.bin\n";

static _Alignas(8) uint8_t values[MAX_TENSOR_BYTES], expected_values[MAX_TENSOR_BYTES];

static _Noreturn void exit_on_file_error(const char *path) {
    fprintf(stderr, "error: %s: %s\n", path, strerror(errno));
    exit(2);
}

static FILE *open_file(const char *path, const char *mode) {
    FILE *file = fopen(path, mode);
    if (!file) exit_on_file_error(path);
    return file;
}

/* A file that must hold exactly `size_bytes`. */
typedef struct {
    FILE *file;
    const char *path;
    size_t size_bytes;
} Reader;

static _Noreturn void exit_on_size_error(const Reader *reader, const char *comparison) {
    if (ferror(reader->file)) exit_on_file_error(reader->path);
    fprintf(stderr, "error: %s: the file is %s than the expected %zu bytes; see README.md\n",
            reader->path, comparison, reader->size_bytes);
    exit(2);
}

static Reader open_reader(const char *path, size_t size_bytes) {
    return (Reader){open_file(path, "rb"), path, size_bytes};
}

static void read_bytes(const Reader *reader, void *target, size_t size_bytes) {
    if (fread(target, 1, size_bytes, reader->file) != size_bytes)
        exit_on_size_error(reader, "shorter");
}

static void close_reader(const Reader *reader) {
    if (fgetc(reader->file) != EOF) exit_on_size_error(reader, "longer");
    fclose(reader->file);
}

static DmaTotals run_network(const char *input_path) {
    network_load_constants();
    const Reader reader = open_reader(input_path, INPUT_BYTES);
    for (int index = 0; index < INPUT_COUNT; index++) {
        read_bytes(&reader, values, network_inputs[index].size_bytes);
        network_write_input(index, values);
    }
    close_reader(&reader);
    return posix_run_inference();
}

static void write_outputs(const char *path) {
    FILE *file = open_file(path, "wb");
    for (int index = 0; index < OUTPUT_COUNT; index++) {
        const size_t size_bytes = network_outputs[index].size_bytes;
        network_read_output(index, values);
        if (fwrite(values, 1, size_bytes, file) != size_bytes) exit_on_file_error(path);
    }
    if (fclose(file)) exit_on_file_error(path);
}

/* `tolerances` has a float for each element: its largest allowed absolute error. */
static bool check_output(int index, const Reader *expected, const Reader *tolerances) {
    const NetworkTensor *tensor = &network_outputs[index];
    size_t failure_count = 0;
    double max_error = 0;
    network_read_output(index, values);
    read_bytes(expected, expected_values, tensor->size_bytes);
    for (size_t i = 0; i < tensor->element_count; i++) {
        float tolerance;
        read_bytes(tolerances, &tolerance, sizeof tolerance);
        const double actual = tensor->get_element(values, i);
        const double reference = tensor->get_element(expected_values, i);
        if (actual == reference || (isnan(actual) && isnan(reference))) continue;
        const double error = fabs(actual - reference);
        if (!(error <= tolerance)) failure_count++;
        if (isnan(error) || error > max_error) max_error = error;
    }
    printf("output '%s': %zu of %zu values out of tolerance, largest error %g\n", tensor->name,
           failure_count, tensor->element_count, max_error);
    return failure_count == 0;
}

static bool check_network(const char *input_path, const char *expected_path,
                          const char *tolerance_path) {
    const Reader expected = open_reader(expected_path, OUTPUT_BYTES);
    const Reader tolerances = open_reader(tolerance_path, OUTPUT_ELEMENT_COUNT * sizeof(float));
    const DmaTotals totals = run_network(input_path);
    bool is_passing = totals.descriptor_count == SIMULATED_DESCRIPTOR_COUNT &&
                      totals.size_bytes == SIMULATED_DMA_BYTES;
    printf("DMA: %llu descriptors, %llu bytes; simulated: %llu descriptors, %llu bytes\n",
           (unsigned long long)totals.descriptor_count, (unsigned long long)totals.size_bytes,
           SIMULATED_DESCRIPTOR_COUNT, SIMULATED_DMA_BYTES);
    for (int index = 0; index < OUTPUT_COUNT; index++)
        is_passing &= check_output(index, &expected, &tolerances);
    close_reader(&expected);
    close_reader(&tolerances);
    puts(is_passing ? "check passed" : "check FAILED");
    return is_passing;
}

int main(int argc, char **argv) {
    const bool is_check = argc > 1 && strcmp(argv[1], "--check") == 0;
    if (argc != (is_check ? 5 : 3)) {
        fputs(USAGE, stderr);
        return 2;
    }
    if (is_check) return !check_network(argv[2], argv[3], argv[4]);
    run_network(argv[1]);
    write_outputs(argv[2]);
#ifdef NETWORK_PROFILE
    network_print_profile();
#endif
    return 0;
}
