/* Embeds the memory images with the assembler's .incbin. A board whose loader writes ddr.bin and
 * shared.bin to their addresses needs neither this file nor network_load_constants. */
#include <string.h>

#include "network.h"
#include "port.h"

__asm__(".data\n"
        ".globl network_ddr_image\n"
        "network_ddr_image: .incbin \"ddr.bin\"\n"
        ".globl network_shared_image\n"
        "network_shared_image: .incbin \"shared.bin\"\n"
        ".balign 16\n"
        ".text\n");

extern const uint8_t ddr_image[] __asm__("network_ddr_image");
extern const uint8_t shared_image[] __asm__("network_shared_image");

void network_load_constants(void) {
    memcpy(port_get_memory(MEMORY_DDR) + DDR_IMAGE_ADDRESS, ddr_image, DDR_IMAGE_BYTES);
    memcpy(port_get_memory(MEMORY_SHARED) + SHARED_IMAGE_ADDRESS, shared_image, SHARED_IMAGE_BYTES);
}
