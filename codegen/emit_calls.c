// Calls to inline PTX, to LLVM's intrinsics and to libdevice.
#include "codegen/emit.h"
#include "support/text.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

LLVMAttributeRef emit_attribute(LLVMContextRef context, const char *name, uint64_t value) {
    return LLVMCreateEnumAttribute(context, LLVMGetEnumAttributeKindForName(name, strlen(name)), value);
}

static void mark_call(const struct emitter *emitter, LLVMValueRef call, const char *name) {
    LLVMAddCallSiteAttribute(call, (LLVMAttributeIndex)LLVMAttributeFunctionIndex,
                             emit_attribute(emitter->context, name, 0));
}

static const char *register_class(LLVMTypeRef type) {
    switch (LLVMGetTypeKind(type)) {
    case LLVMFloatTypeKind: return "f";
    case LLVMDoubleTypeKind: return "d";
    case LLVMPointerTypeKind: return "l";
    default: break;
    }
    unsigned bits = LLVMGetIntTypeWidth(type);
    assert(bits != 8);
    return bits == 1 ? "b" : bits == 16 ? "h" : bits == 32 ? "r" : "l";
}

static void put_operands(struct text *text, int first, int count, bool braces) {
    text_put(text, braces ? "{" : "");
    for (int i = 0; i < count; i++)
        text_format(text, i ? ", $%d" : "$%d", first + i);
    text_put(text, braces ? "}" : "");
}

// Operands are numbered results first, then inputs, then the predicate.
static struct text expand(const struct emitter *emitter, const struct assembly *assembly) {
    struct text text = {emitter->arena};
    int next = assembly->result_count;
    if (assembly->predicate)
        text_format(&text, "@$%d ", next + assembly->inputs.count);
    for (const char *at = assembly->text; *at;) {
        size_t plain = strcspn(at, "=?");
        text_append(&text, at, plain);
        at += plain;
        if (*at == '=') {
            put_operands(&text, 0, assembly->result_count, assembly->result_count > 1);
            at++;
        } else if (*at == '?') {
            char *end = NULL;
            int listed = at[1] >= '1' && at[1] <= '9' ? (int)strtol(at + 1, &end, 10) : 0;
            put_operands(&text, next, listed ? listed : 1, listed);
            next += listed ? listed : 1;
            at = listed ? end : at + 1;
        }
    }
    assert(next == assembly->result_count + assembly->inputs.count);
    return text;
}

static LLVMValueRef build_call(const struct emitter *emitter, const struct assembly *assembly) {
    struct text text = expand(emitter, assembly), constraints = {emitter->arena};
    int results = assembly->result_count, count = 0, most = assembly->inputs.count + 1 + results;
    LLVMTypeRef *result_types = ARENA_ARRAY(emitter->arena, LLVMTypeRef, results);
    LLVMTypeRef *types = ARENA_ARRAY(emitter->arena, LLVMTypeRef, most);
    LLVMValueRef *arguments = ARENA_ARRAY(emitter->arena, LLVMValueRef, most);
    for (int i = 0; i < results; i++) {
        result_types[i] = assembly->updated.count ? LLVMTypeOf(assembly->updated.items[i]) : assembly->result_type;
        text_format(&constraints, ",=%s", register_class(result_types[i]));
    }
    for (int i = 0; i < assembly->inputs.count + (assembly->predicate != NULL); i++) {
        arguments[count++] = i < assembly->inputs.count ? assembly->inputs.items[i] : assembly->predicate;
        text_format(&constraints, ",%s", register_class(LLVMTypeOf(arguments[i])));
    }
    for (int i = 0; i < assembly->updated.count; i++) {
        arguments[count++] = assembly->updated.items[i];
        text_format(&constraints, ",%d", i);
    }
    for (int i = 0; i < count; i++)
        types[i] = LLVMTypeOf(arguments[i]);
    LLVMTypeRef result = results == 0   ? LLVMVoidTypeInContext(emitter->context)
                         : results == 1 ? result_types[0]
                                        : LLVMStructTypeInContext(emitter->context, result_types, results, false);
    LLVMTypeRef signature = LLVMFunctionType(result, types, count, false);
    const char *list = constraints.length ? constraints.bytes + 1 : "";
    LLVMValueRef callee = LLVMGetInlineAsm(signature, text.bytes, text.length, list, strlen(list), !assembly->pure,
                                           false, LLVMInlineAsmDialectATT, false);
    return LLVMBuildCall2(emitter->builder, signature, callee, arguments, count, "");
}

struct parts emit_assembly(const struct emitter *emitter, struct assembly assembly) {
    if (assembly.predicate && LLVMIsAConstantInt(assembly.predicate)) {
        if (LLVMIsNull(assembly.predicate))
            return assembly.updated;
        assembly.predicate = NULL;
    }
    if (assembly.updated.count)
        assembly.result_count = assembly.updated.count;
    LLVMValueRef call = build_call(emitter, &assembly);
    mark_call(emitter, call, "nounwind");
    mark_call(emitter, call, "willreturn");
    mark_call(emitter, call, assembly.pure ? "memory" : "convergent"); // The value 0 is memory(none).
    struct parts results = emit_new_parts(emitter, assembly.result_count);
    for (int i = 0; i < results.count; i++)
        results.items[i] = results.count == 1 ? call : LLVMBuildExtractValue(emitter->builder, call, i, "");
    return results;
}

LLVMValueRef emit_instruction(const struct emitter *emitter, const char *name, LLVMTypeRef type, LLVMValueRef a,
                              LLVMValueRef b) {
    const char *text = arena_format(emitter->arena, b ? "%s =, ?, ?;" : "%s =, ?;", name);
    return emit_assembly(emitter, (struct assembly){text, {b ? 2 : 1, (LLVMValueRef[]){a, b}}, type, 1, .pure = true})
        .items[0];
}

static LLVMValueRef call_function(const struct emitter *emitter, LLVMValueRef function, int count,
                                  LLVMValueRef *arguments) {
    return LLVMBuildCall2(emitter->builder, LLVMGlobalGetValueType(function), function, arguments, count, "");
}

LLVMValueRef emit_intrinsic(const struct emitter *emitter, const char *name, int count, LLVMValueRef *arguments) {
    LLVMTypeRef type = count ? LLVMTypeOf(arguments[0]) : NULL;
    unsigned id = LLVMLookupIntrinsicID(name, strlen(name));
    assert(id);
    return call_function(emitter, LLVMGetIntrinsicDeclaration(emitter->module, id, &type, count > 0), count, arguments);
}

LLVMValueRef emit_library_call(const struct emitter *emitter, const char *name, int count, LLVMValueRef *arguments) {
    LLVMTypeRef type = LLVMTypeOf(arguments[0]);
    const char *symbol =
        arena_format(emitter->arena, "__nv_%s%s", name, LLVMGetTypeKind(type) == LLVMFloatTypeKind ? "f" : "");
    LLVMValueRef function = LLVMGetNamedFunction(emitter->module, symbol);
    if (!function)
        function =
            LLVMAddFunction(emitter->module, symbol, LLVMFunctionType(type, (LLVMTypeRef[]){type, type}, count, false));
    return call_function(emitter, function, count, arguments);
}
