// The text of a custom operator's types and sizes.
#include "frontend/custom/instance.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { DEEPEST_FORMULA = 32, LONGEST_FORMULA = 1000, LARGEST_FORMULA = 400 };

struct reader {
    const struct custom_instance *instance;
    const char *formula, *at;
    int depth;
};

static const char *skip_spaces(const char *at) {
    return at + strspn(at, " ");
}

static bool accept(const char **at, char token) {
    bool found = *skip_spaces(*at) == token;
    *at = skip_spaces(*at) + found;
    return found;
}

// An identifier, or anything in quotes, as in the IR's text. NULL if neither comes next.
static const char *read_name(struct arena *arena, const char **at) {
    const char *start = skip_spaces(*at), *end = start;
    const char *quote = *start == '"' ? strchr(start + 1, '"') : NULL;
    if (quote) {
        *at = quote + 1;
        return arena_substring(arena, start + 1, (size_t)(quote - start - 1));
    }
    if (!isalpha((unsigned char)*start) && *start != '_')
        return NULL;
    while (isalnum((unsigned char)*end) || *end == '_')
        end++;
    *at = end;
    return arena_substring(arena, start, (size_t)(end - start));
}

const char *custom_bare_name(struct arena *arena, const char *formula) {
    const char *name = read_name(arena, &formula);
    return *skip_spaces(formula) ? NULL : name;
}

_Noreturn static void refuse(const struct reader *reader, const char *fault) {
    custom_fail(reader->instance, "in the formula %s, %s", tensor_quote(reader->instance->builder, reader->formula),
                fault);
}

static const struct index *read_sum(struct reader *reader);

static const struct index *read_sum_until(struct reader *reader, char end) {
    const struct index *sum = read_sum(reader);
    if (!accept(&reader->at, end))
        refuse(reader, end == ',' ? "a comma is missing" : "a parenthesis is not closed");
    return sum;
}

static const struct index *read_factor(struct reader *reader) {
    struct tensor_builder *builder = reader->instance->builder;
    bool negates = accept(&reader->at, '-');
    const char *name = read_name(builder->arena, &reader->at);
    const struct index *value = NULL;
    if (name && (!strcmp(name, "min") || !strcmp(name, "max")) && accept(&reader->at, '(')) {
        value = read_sum_until(reader, ',');
        value = (name[1] == 'i' ? index_min : index_max)(value, read_sum_until(reader, ')'));
    } else if (name) {
        value = map_get_string(&reader->instance->sizes, name);
        if (!value)
            refuse(reader, arena_format(builder->arena, "%s is neither an operand's size nor an integer attribute",
                                        tensor_quote(builder, name)));
    } else if (accept(&reader->at, '(')) {
        value = read_sum_until(reader, ')');
    } else {
        char *end = NULL;
        errno = 0;
        value = index_constant(builder->pool, strtoll(reader->at, &end, 10));
        if (!isdigit((unsigned char)*reader->at) || errno)
            refuse(reader, "a name or a number is missing");
        reader->at = end;
    }
    return negates ? index_mul_by(value, -1) : value;
}

static const struct index *read_product(struct reader *reader) {
    const struct index *product = read_factor(reader);
    while (*(reader->at = skip_spaces(reader->at)) && strchr("*/%", *reader->at)) {
        char operation = *reader->at++;
        const struct index *factor = read_factor(reader);
        if (operation != '*')
            tensor_require(reader->instance->builder, index_add_by(factor, -1),
                           "a divisor in the custom operator's definition must be positive");
        product = (operation == '*' ? index_mul : operation == '/' ? index_div : index_mod)(product, factor);
        if (product->size > LARGEST_FORMULA || product->pool->overflowed)
            refuse(reader, "a product is too large");
    }
    return product;
}

static const struct index *read_sum(struct reader *reader) {
    if (++reader->depth > DEEPEST_FORMULA)
        refuse(reader, "parentheses are nested too deeply");
    const struct index *sum = read_product(reader);
    while (*reader->at == '+' || *reader->at == '-') {
        bool adds = *reader->at++ == '+';
        sum = (adds ? index_add : index_sub)(sum, read_product(reader));
    }
    reader->depth--;
    return sum;
}

const struct index *custom_evaluate(const struct custom_instance *instance, const char *formula) {
    struct reader reader = {instance, formula, formula};
    if (strlen(formula) > LONGEST_FORMULA)
        refuse(&reader, "there is too much text");
    const struct index *value = read_sum(&reader);
    if (*reader.at)
        refuse(&reader, "an operator is missing");
    return value;
}

const struct index_list *custom_shape(const struct custom_instance *instance, const struct custom_port *port) {
    const struct index_list *shape = index_list_empty(instance->builder->pool);
    for (int axis = 0; axis < port->rank; axis++)
        shape = index_list_append(shape, custom_evaluate(instance, port->sizes[axis]));
    return shape;
}

// Commas inside min and max do not part sizes.
static bool read_sizes(struct arena *arena, const char **at, struct custom_port *port) {
    for (bool more = !accept(at, ']'); more; more = *(*at)++ == ',') {
        const char *start = *at = skip_spaces(*at);
        for (int depth = 0; **at && **at != ']' && (depth || **at != ','); ++*at)
            depth += (**at == '(') - (**at == ')');
        if (!**at || *at == start || port->rank == INDEX_MAX_RANK)
            return false;
        port->sizes[port->rank++] = arena_substring(arena, start, (size_t)(*at - start));
    }
    return true;
}

bool custom_read_port(struct arena *arena, const char *text, struct custom_port *port) {
    const char *type = read_name(arena, &text);
    port->dtype = type ? dtype_from_name(type, strlen(type)) : DTYPE_NONE;
    if (port->dtype == DTYPE_NONE || (accept(&text, '[') && !read_sizes(arena, &text, port)))
        return false;
    port->otherwise = accept(&text, '=') ? arena_string(arena, skip_spaces(text)) : NULL;
    return port->otherwise || !*text;
}
