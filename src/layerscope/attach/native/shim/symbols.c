/* Finds the engine's own functions behind ours, and steps in when a program looks one up with dlsym. */
#include "shim.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

/* A sanitizer's runtime calls dlsym before it is ready for instrumented code. */
#define UNINSTRUMENTED __attribute__((no_sanitize("address", "thread")))

typedef void *(*Dlsym)(void *handle, const char *name);

UNINSTRUMENTED static Dlsym real_dlsym(void) {
    static _Atomic Dlsym found;
    static const char *const versions[] = {"GLIBC_2.34", "GLIBC_2.17", "GLIBC_2.2.5"};
    for (size_t at = 0; !found && at < COUNT(versions); at++) found = dlvsym(RTLD_NEXT, "dlsym", versions[at]);
    return found;
}

const char *library_of(void *address) {
    Dl_info info;
    return dladdr(address, &info) ? info.dli_fname : "";
}

/* A failure must not be left for the program to find with dlerror. */
static void *look_up(void *handle, const char *name) {
    void *function = real_dlsym()(handle, name);
    if (!function) dlerror();
    return function && library_of(function) != library_of(look_up) ? function : NULL;
}

static void *look_in(const char *library, const char *name) {
    void *handle = *library ? dlopen(library, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!handle) {
        dlerror();
        return NULL;
    }
    void *function = look_up(handle, name);
    dlclose(handle);
    return function;
}

/* We keep its address, so its library must never be unloaded. */
static void *pinned(void *function) {
    if (function && !dlopen(library_of(function), RTLD_LAZY | RTLD_NOLOAD)) dlerror();
    return function;
}

void *find_beside(void *address, const char *name) { return look_in(library_of(address), name); }

typedef struct {
    /* The library that holds `address` or, if that is 0, the one after `skip` others. */
    uintptr_t address;
    int skip;
    uintptr_t start, end;
    char name[PATH_MAX];
} Library;

static int describe_if_wanted(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    Library *library = data;
    bool wanted = !library->address && !library->skip--;
    for (int at = 0; at < info->dlpi_phnum && !wanted; at++) {
        const ElfW(Phdr) *segment = &info->dlpi_phdr[at];
        library->start = info->dlpi_addr + segment->p_vaddr;
        library->end = library->start + segment->p_memsz;
        wanted = segment->p_type == PT_LOAD && library->start <= library->address && library->address < library->end;
    }
    if (wanted) snprintf(library->name, sizeof library->name, "%s", info->dlpi_name);
    return wanted;
}

size_t readable_bytes(const void *address) {
    Library library = {.address = (uintptr_t)address};
    return dl_iterate_phdr(describe_if_wanted, &library) ? library.end - library.address : 0;
}

static void *look_everywhere(const char *name) {
    for (int count = 0;; count++) {
        Library library = {.skip = count};
        if (!dl_iterate_phdr(describe_if_wanted, &library)) return NULL;
        void *function = look_in(library.name, name);
        if (function) return function;
    }
}

/* The loader tries the global scope, and then the libraries that were loaded with the caller. */
static void *resolve(Symbol *symbol, void *caller) {
    void *global = look_up(RTLD_NEXT, symbol->name);
    if (global && !symbol->versioned) return symbol->global = pinned(global);
    Library library = {.address = (uintptr_t)caller};
    bool in_library = dl_iterate_phdr(describe_if_wanted, &library);
    void *function = in_library ? look_in(library.name, symbol->name) : NULL;
    if (!function) function = global ? global : symbol->looked_up;
    /* After a tail call, the return address is not in the library that links the engine. */
    if (!function) function = look_everywhere(symbol->name);
    pinned(function);
    if (!in_library) { /* Code that was generated at run time. */
        library.start = (uintptr_t)caller;
        library.end = library.start + 1;
    }
    if (symbol->versioned) return function;
    lock();
    if (symbol->callers < (int)COUNT(symbol->bound)) {
        symbol->bound[symbol->callers] = (Binding){library.start, library.end, function};
        symbol->callers++;
    }
    unlock();
    return function;
}

void *real_function(Symbol *symbol, void *caller) {
    for (int at = 0, count = symbol->callers; at < count; at++)
        if (symbol->bound[at].start <= (uintptr_t)caller && (uintptr_t)caller < symbol->bound[at].end)
            return symbol->bound[at].function;
    return symbol->global ? symbol->global : resolve(symbol, caller);
}

UNINSTRUMENTED static Symbol *symbol_named(const char *name) {
    static Symbol *const tables[] = {ort_symbols, llama_symbols, ggml_symbols};
    for (size_t at = 0; at < COUNT(tables); at++)
        for (Symbol *symbol = tables[at]; symbol->name; symbol++) {
            const char *ours = symbol->name, *theirs = name; /* A sanitizer intercepts strcmp too. */
            while (*ours && *ours == *theirs) ours++, theirs++;
            if (*ours == *theirs) return symbol;
        }
    return NULL;
}

static void *dlsym_of_engine(void *handle, const char *name) {
    Symbol *symbol = symbol_named(name);
    void *global = look_up(RTLD_NEXT, name), *function = real_dlsym()(handle, name);
    if (function == symbol->wrapper) {
        if (global || find_beside(CALLER, name)) return function;
        /* A program that probes for a missing engine must not find our wrapper. This sets dlerror. */
        real_dlsym()(RTLD_NEXT, name);
        return NULL;
    }
    if (!function || (global && global != function)) return function;
    void *first = NULL;
    if (!atomic_compare_exchange_strong(&symbol->looked_up, &first, function) && first != function) return function;
    pinned(function);
    return symbol->wrapper;
}

__attribute__((used)) UNINSTRUMENTED Dlsym choose_dlsym(void *handle, const char *name) {
    return handle != RTLD_NEXT && symbol_named(name) ? dlsym_of_engine : real_dlsym();
}

/* dlsym's result depends on its return address, so we must jump to it. C cannot promise that. */
__asm__(".pushsection .text\n"
        ".globl dlsym\n"
        ".type dlsym, %function\n"
        ".p2align 4\n"
        "dlsym:\n"
        ".cfi_startproc\n"
#if defined(__x86_64__)
        "endbr64\n"
        "sub $24, %rsp\n"
        ".cfi_adjust_cfa_offset 24\n"
        "mov %rdi, (%rsp)\n"
        "mov %rsi, 8(%rsp)\n"
        "call choose_dlsym\n"
        "mov (%rsp), %rdi\n"
        "mov 8(%rsp), %rsi\n"
        "add $24, %rsp\n"
        ".cfi_adjust_cfa_offset -24\n"
        "jmp *%rax\n"
#elif defined(__aarch64__)
        "hint 34\n" /* A landing pad, where branch targets are checked. */
        "stp x29, x30, [sp, -32]!\n"
        ".cfi_adjust_cfa_offset 32\n"
        ".cfi_rel_offset x30, 8\n"
        "stp x0, x1, [sp, 16]\n"
        "bl choose_dlsym\n"
        "mov x16, x0\n"
        "ldp x0, x1, [sp, 16]\n"
        "ldp x29, x30, [sp], 32\n"
        ".cfi_adjust_cfa_offset -32\n"
        ".cfi_restore x30\n"
        "br x16\n"
#else
#error "The shim supports x86-64 and 64-bit Arm."
#endif
        ".cfi_endproc\n"
        ".size dlsym, . - dlsym\n"
        ".popsection");
