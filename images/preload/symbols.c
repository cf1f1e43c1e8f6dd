/* Finds the functions that we stand in front of.
 *
 * Not with dlsym: before glibc 2.34 that needs libdl, which a small image may lack, and it
 * allocates, while allocators call our hooks as they start. */
#include <link.h>
#include <string.h>

#include "preload.h"

#define OLDER_VERSION 0x8000

extern ElfW(Dyn) _DYNAMIC[] __attribute__((visibility("hidden")));

struct search {
    const char *name;
    bool is_past_us;
    void *found;
};

static void *table(const ElfW(Dyn) *entry, ElfW(Addr) base, ElfW(Sxword) tag) {
    for (; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag) /* glibc has added the base already, and musl has not */
            return (void *)(entry->d_un.d_ptr + (entry->d_un.d_ptr < base ? base : 0));
    return NULL;
}

static void *look_up(const ElfW(Dyn) *dynamic, ElfW(Addr) base, const char *name) {
    const uint32_t *hashes = table(dynamic, base, DT_GNU_HASH);
    const ElfW(Sym) *symbols = table(dynamic, base, DT_SYMTAB);
    const ElfW(Half) *versions = table(dynamic, base, DT_VERSYM);
    const char *names = table(dynamic, base, DT_STRTAB);
    if (!hashes || !hashes[0] || !symbols || !names) return NULL;
    const uint32_t *buckets = hashes + 4 + hashes[2] * sizeof(ElfW(Addr)) / sizeof *hashes;
    const uint32_t *chain = buckets + hashes[0] - hashes[1];
    uint32_t hash = 5381;
    for (const char *next = name; *next; next++) hash = hash * 33 + (unsigned char)*next;
    for (uint32_t index = buckets[hash % hashes[0]]; index; index++) {
        const ElfW(Sym) *symbol = &symbols[index];
        if (symbol->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC &&
            !(versions && versions[index] & OLDER_VERSION) && !strcmp(names + symbol->st_name, name))
            return (void *)(base + symbol->st_value);
        if (chain[index] & 1) break;
    }
    return NULL;
}

static int search_object(struct dl_phdr_info *object, size_t size, void *state) {
    struct search *search = state;
    (void)size;
    for (int index = 0; index < object->dlpi_phnum; index++) {
        if (object->dlpi_phdr[index].p_type != PT_DYNAMIC) continue;
        const ElfW(Dyn) *dynamic = (void *)(object->dlpi_addr + object->dlpi_phdr[index].p_vaddr);
        if (search->is_past_us) search->found = look_up(dynamic, object->dlpi_addr, search->name);
        if (dynamic == _DYNAMIC) search->is_past_us = true;
    }
    return search->found != NULL;
}

void *find_real(const char *name) {
    struct search search = {name, false, NULL};
    dl_iterate_phdr(search_object, &search);
    return search.found;
}
