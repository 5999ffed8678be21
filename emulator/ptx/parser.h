// The state that the parts of the PTX parser share.
#ifndef STAIR_EMULATOR_PTX_PARSER_H
#define STAIR_EMULATOR_PTX_PARSER_H

#include "emulator/ptx/program.h"
#include "support/map.h"

enum token_kind { TOKEN_END, TOKEN_WORD, TOKEN_INTEGER, TOKEN_F32, TOKEN_F64, TOKEN_STRING, TOKEN_PUNCTUATION };

// A word is a name, a directive or a whole mnemonic.
struct token {
    enum token_kind kind;
    const char *text;
    int length;
    uint32_t line;
    uint64_t bits;
};

#define TOKEN_TEXT(token) ((token).length < 120 ? (token).length : 120), (token).text

struct virtual_register {
    int bits;
    enum special special;
    uint64_t value;
};

// A declaration in any state space.
struct variable {
    struct token name;
    enum ptx_type type;
    uint64_t size; // 0 for an array of open size
    uint32_t alignment;
};

enum binding_kind {
    BINDING_REGISTERS,
    BINDING_ADDRESS,
    BINDING_STATIC_SHARED,
    BINDING_DYNAMIC_SHARED,
    BINDING_FUNCTION
};

struct binding {
    enum binding_kind kind;
    int depth;
    uint64_t address;               // or the number of the first register
    uint32_t count;                 // of registers
    struct variable shape;          // of a variable
    struct token header;            // where a function's definition starts
    const struct kernel *placed_in; // a module's shared variable gets an address in each kernel that uses it
};

struct shadowed {
    struct map *map;
    struct token name;
    struct binding *binding;
};

struct label_scope {
    struct label_scope *parent;
    struct map labels, tables;
};

struct label_use {
    struct token name;
    const struct label_scope *scope;
    int index; // of the instruction, or of the entry in the kernel's switches
    enum { USE_BRANCH, USE_TABLE, USE_TABLE_ENTRY } kind;
};

// What lives only while one kernel is decoded.
struct kernel_builder {
    struct kernel *kernel;
    VECTOR(struct instruction) code;
    VECTOR(struct virtual_register) registers;
    VECTOR(struct shadowed) shadowed;
    VECTOR(struct label_use) label_uses;
    struct map names, ranges, presets;
    struct label_scope *scope;
    int depth, call_depth;
    uint32_t dynamic_alignment;
    VECTOR(uint32_t) dynamic_constants; // registers that hold an offset from the start of dynamic shared memory
};

struct parser {
    struct program *program;
    const struct program_options *options;
    struct error *error;
    jmp_buf failure;
    enum program_status status;
    struct token token;
    struct arena module_scratch, scratch;
    struct map forms, module_names;
    uint64_t global_bytes, statements;
    struct kernel_builder builder;
};

// lexer.c
_Noreturn void parser_fail(struct parser *parser, const char *format, ...) PRINTF_LIKE(2, 3);
// Moves on, and returns the token that was current. Assigning to `parser->token` moves anywhere.
struct token parser_next(struct parser *parser);
bool parser_at(const struct parser *parser, const char *text);
bool parser_accept(struct parser *parser, const char *text);
void parser_expect(struct parser *parser, const char *text);
struct token parser_name(struct parser *parser);
uint32_t parser_count(struct parser *parser, uint32_t limit);
void parser_skip_line(struct parser *parser);
void parser_skip_braces(struct parser *parser);

// module.c
// Reads what follows a state space, up to any initialiser.
struct variable parser_variable(struct parser *parser);
// The bits of a literal token as `type`.
uint64_t parser_literal(struct parser *parser, struct token token, bool negative, enum ptx_type type);
// Returns the offset of `variable` in a space that holds `*used` bytes and may hold `limit`.
uint32_t parser_place(struct parser *parser, const struct variable *variable, uint32_t *used, uint32_t limit);

// body.c
void parser_kernel(struct parser *parser);
uint32_t parser_new_register(struct parser *parser, struct virtual_register description);
// Returns NULL for an unknown name. For a register, `*number` gets its number.
struct binding *parser_lookup(struct parser *parser, struct token name, uint32_t *number);
void parser_use_label(struct parser *parser, struct token name, int index, int kind);

// instruction.c
// Reads the operands of `mnemonic` and appends the instruction, whose guard is already in `instruction`.
void parser_instruction(struct parser *parser, struct token mnemonic, struct instruction instruction);
const struct form *parser_forms(struct parser *parser, const char *mnemonic, int length);

// registers.c
// Gives every register its row, and moves the code into the kernel.
void parser_allocate_registers(struct parser *parser);

#endif
