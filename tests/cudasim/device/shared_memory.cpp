// A __shared__ variable is a static one with a tag in its name, so this binary's own symbol table
// says where they all are.
#include "shared_memory.h"

#include "memory.h"
#include "sanitizer.h"

#include <algorithm>
#include <cstring>
#include <cudasim_core.h>
#include <cxxabi.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

namespace cudasim
{
namespace
{

struct Variable {
    unsigned char *start;
    size_t bytes;
};

struct Symbols {
    std::vector<Variable> shared;
    std::map<const void *, const char *> functions;
    std::map<const void *, std::set<size_t>> used_by_kernel;
};

void add_symbol(Symbols &symbols, const ElfW(Sym) & symbol, const char *name, uintptr_t base)
{
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    auto *address = reinterpret_cast<unsigned char *>(base + symbol.st_value);
    if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC)
        symbols.functions[address] = name;
    if (ELF64_ST_TYPE(symbol.st_info) == STT_OBJECT && strncmp(name, "_Z", 2) == 0 &&
        strncmp(name, "_ZGV", 4) != 0 && strstr(name, "B6shared"))
        symbols.shared.push_back({address, allowed_bytes(address, symbol.st_size)});
}

// The file stays mapped, for the names.
Symbols *read_symbols()
{
    Dl_info info;
    link_map *self = nullptr;
    dladdr1(reinterpret_cast<void *>(&read_symbols), &info, reinterpret_cast<void **>(&self),
            RTLD_DL_LINKMAP);
    auto *symbols = new Symbols;
    const int file = open(self->l_name[0] ? self->l_name : "/proc/self/exe", O_RDONLY | O_CLOEXEC);
    const auto size = static_cast<size_t>(lseek(file, 0, SEEK_END));
    const auto *image = static_cast<char *>(mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0));
    close(file);
    if (image == MAP_FAILED)
        return symbols;
    const auto *header = reinterpret_cast<const ElfW(Ehdr) *>(image);
    const auto *sections = reinterpret_cast<const ElfW(Shdr) *>(image + header->e_shoff);
    for (const auto *section = sections; section < sections + header->e_shnum; section++) {
        const auto *table = reinterpret_cast<const ElfW(Sym) *>(image + section->sh_offset);
        for (size_t i = 0; section->sh_type == SHT_SYMTAB && i < section->sh_size / sizeof *table;
             i++) {
            const char *names = image + sections[section->sh_link].sh_offset;
            add_symbol(*symbols, table[i], names + table[i].st_name, self->l_addr);
        }
    }
    for (const Variable &variable : symbols->shared)
        memset(variable.start, poison, variable.bytes);
    return symbols;
}

Symbols &symbols()
{
    static Symbols *const only = read_symbols();
    return *only;
}

bool is_poison(const unsigned char *start, size_t bytes)
{
    return bytes == 0 || (start[0] == poison && memcmp(start, start + 1, bytes - 1) == 0);
}

constexpr size_t margin_bytes = 256;
alignas(1024) unsigned char dynamic_space[(size_t{228} << 10) + margin_bytes];
Variable dynamic = {dynamic_space, 0};
std::set<size_t> *last_used;

void poison_variables(const std::set<size_t> &places)
{
    for (const size_t place : places)
        memset(symbols().shared[place].start, poison, symbols().shared[place].bytes);
}

} // namespace

SharedMemory::SharedMemory(const void *kernel, size_t dynamic_bytes)
    : used(symbols().used_by_kernel[kernel])
{
    if (last_used)
        poison_variables(*last_used);
    last_used = &used;
    dynamic.bytes = dynamic_bytes;
    allow(dynamic_space, sizeof dynamic_space);
    memset(dynamic_space + dynamic_bytes, poison, margin_bytes);
    forbid(dynamic_space + dynamic_bytes, sizeof dynamic_space - dynamic_bytes);
}

void SharedMemory::poison_all()
{
    memset(dynamic.start, poison, dynamic.bytes);
    poison_variables(used);
}

bool SharedMemory::margin_intact() const
{
    unsigned char *margin = dynamic.start + dynamic.bytes;
    return is_poison(margin, allowed_bytes(margin, margin_bytes));
}

size_t SharedMemory::find_static_bytes()
{
    const std::vector<Variable> &variables = symbols().shared;
    size_t bytes = 0;
    for (size_t i = 0; i < variables.size(); i++) {
        if (used.count(i) || !is_poison(variables[i].start, variables[i].bytes)) {
            used.insert(i);
            bytes += variables[i].bytes;
        }
    }
    return bytes;
}

void *dynamic_shared()
{
    return dynamic_space;
}

bool in_shared_memory(const void *start, size_t bytes)
{
    const auto holds = [&](const Variable &variable) {
        const uintptr_t offset =
            reinterpret_cast<uintptr_t>(start) - reinterpret_cast<uintptr_t>(variable.start);
        return offset <= variable.bytes && bytes <= variable.bytes - offset;
    };
    return holds(dynamic) || std::any_of(symbols().shared.begin(), symbols().shared.end(), holds);
}

std::string kernel_name(const void *kernel)
{
    const auto found = symbols().functions.find(kernel);
    if (found == symbols().functions.end())
        return "a kernel";
    const std::unique_ptr<char, void (*)(void *)> plain(
        abi::__cxa_demangle(found->second, nullptr, nullptr, nullptr), free);
    return plain ? plain.get() : found->second;
}

} // namespace cudasim
