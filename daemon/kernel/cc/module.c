#include "daemon/kernel/cc/module.h"

#include <elf.h>

enum {
    LARGEST_EASY_SEGMENT = 256 << 20
};

/* False for a file that is no 64-bit ELF. */
static bool read_header(ProtobufCBinaryData module, Elf64_Ehdr *header)
{
    if (module.len < sizeof *header)
        return false;
    memcpy(header, module.data, sizeof *header);
    return memcmp(header->e_ident, ELFMAG, SELFMAG) == 0 && header->e_ident[EI_CLASS] == ELFCLASS64;
}

/* False past the last section. */
static bool read_section(ProtobufCBinaryData module, size_t index, Elf64_Shdr *section)
{
    Elf64_Ehdr header;
    if (!read_header(module, &header) || index >= header.e_shnum || header.e_shoff > module.len ||
        index >= (module.len - header.e_shoff) / sizeof *section)
        return false;
    memcpy(section, module.data + header.e_shoff + index * sizeof *section, sizeof *section);
    return true;
}

static ProtobufCBinaryData contents_of(ProtobufCBinaryData module, const Elf64_Shdr *section)
{
    if (section->sh_type == SHT_NOBITS || section->sh_offset > module.len ||
        section->sh_size > module.len - section->sh_offset)
        return (ProtobufCBinaryData){ 0, module.data };
    return (ProtobufCBinaryData){ section->sh_size, module.data + section->sh_offset };
}

static const char *string_at(ProtobufCBinaryData module, size_t table_index, size_t offset)
{
    Elf64_Shdr section;
    if (!read_section(module, table_index, &section))
        return "";
    ProtobufCBinaryData table = contents_of(module, &section);
    return offset < table.len && table.data[table.len - 1] == '\0' ? (char *)table.data + offset
                                                                   : "";
}

static bool is_state(ProtobufCBinaryData module, const Elf64_Sym *symbol)
{
    int type = ELF64_ST_TYPE(symbol->st_info);
    Elf64_Shdr section;
    if ((type != STT_OBJECT && type != STT_TLS) || symbol->st_size == 0 ||
        ELF64_ST_BIND(symbol->st_info) == STB_GNU_UNIQUE ||
        !read_section(module, symbol->st_shndx, &section) || !(section.sh_flags & SHF_WRITE))
        return false;
    Elf64_Ehdr header;
    memcpy(&header, module.data, sizeof header);
    return !g_str_has_prefix(string_at(module, header.e_shstrndx, section.sh_name), ".data.rel.ro");
}

static GArray *symbols_in(ProtobufCBinaryData module, const Elf64_Shdr *section)
{
    GArray *symbols = g_array_new(false, false, sizeof(struct module_symbol));
    ProtobufCBinaryData table = contents_of(module, section);
    Elf64_Sym symbol;
    for (size_t at = 0; at + sizeof symbol <= table.len; at += sizeof symbol) {
        memcpy(&symbol, table.data + at, sizeof symbol);
        if (symbol.st_shndx == SHN_UNDEF)
            continue;
        struct module_symbol found = {
            .name = string_at(module, section->sh_link, symbol.st_name),
            .is_exported = ELF64_ST_BIND(symbol.st_info) != STB_LOCAL,
            .is_state = is_state(module, &symbol),
        };
        g_array_append_val(symbols, found);
    }
    return symbols;
}

static GArray *symbols_of_type(ProtobufCBinaryData module, uint32_t type)
{
    Elf64_Shdr section;
    for (size_t i = 0; read_section(module, i, &section); i++) {
        if (section.sh_type == type)
            return symbols_in(module, &section);
    }
    return NULL;
}

GArray *module_dynamic_symbols(ProtobufCBinaryData module)
{
    return symbols_of_type(module, SHT_DYNSYM);
}

GArray *module_all_symbols(ProtobufCBinaryData module)
{
    return symbols_of_type(module, SHT_SYMTAB);
}

bool module_exports(const GArray *symbols, const char *name)
{
    for (size_t i = 0; i < symbols->len; i++) {
        const struct module_symbol *symbol = &g_array_index(symbols, struct module_symbol, i);
        if (symbol->is_exported && strcmp(symbol->name, name) == 0)
            return true;
    }
    return false;
}

size_t module_count_initializers(ProtobufCBinaryData module)
{
    size_t count = 0;
    Elf64_Shdr section;
    for (size_t i = 0; read_section(module, i, &section); i++) {
        if (section.sh_type == SHT_INIT_ARRAY || section.sh_type == SHT_FINI_ARRAY)
            count += section.sh_size / sizeof(Elf64_Addr);
    }
    return count;
}

bool module_data_holds(ProtobufCBinaryData module, const char *text)
{
    Elf64_Shdr section;
    for (size_t i = 0; read_section(module, i, &section); i++) {
        ProtobufCBinaryData contents = contents_of(module, &section);
        if (section.sh_type == SHT_PROGBITS && section.sh_flags & SHF_ALLOC &&
            memmem(contents.data, contents.len, text, strlen(text)))
            return true;
    }
    return false;
}

bool module_is_easy_to_load(ProtobufCBinaryData module)
{
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    if (!read_header(module, &header) || header.e_phoff > module.len ||
        header.e_phnum > (module.len - header.e_phoff) / sizeof segment)
        return false;
    for (size_t i = 0; i < header.e_phnum; i++) {
        memcpy(&segment, module.data + header.e_phoff + i * sizeof segment, sizeof segment);
        if (segment.p_memsz > LARGEST_EASY_SEGMENT ||
            (segment.p_type == PT_GNU_STACK && segment.p_flags & PF_X))
            return false;
    }
    return true;
}
