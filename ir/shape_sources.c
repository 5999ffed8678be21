// Solves the inputs' shapes for their symbols, one axis at a time.
#include "ir/shape_sources.h"

struct unknowns {
    const struct map *known;
    const struct index_atom *last;
    int count;
};

static void note_unknown(const struct index_atom *atom, void *state) {
    struct unknowns *unknowns = state;
    if (atom->kind == ATOM_SYMBOL && !map_get_pointer(unknowns->known, atom)) {
        unknowns->last = atom;
        unknowns->count++;
    }
}

// Succeeds if `size` holds one unknown symbol, once, in a term of its own that grows with it.
static bool solve(const struct index *size, const struct map *known, struct shape_source *source) {
    struct unknowns unknowns = {known};
    index_visit(size, note_unknown, &unknowns);
    for (int i = 0; unknowns.count == 1 && i < size->term_count; i++) {
        struct index_term term = size->terms[i];
        if (term.product->degree > 1 || term.product->atoms[0] != unknowns.last || term.coefficient < 0)
            continue;
        source->symbol = index_of_atom(size->pool, unknowns.last);
        source->scale = term.coefficient;
        source->rest = index_sub(size, index_of_term(size->pool, term));
        return true;
    }
    return false;
}

shape_sources shape_find_sources(struct arena *arena, int count, const struct index_list *const *shapes) {
    shape_sources sources = {0};
    struct map known = {arena};
    for (int round = 0, before = 0; round < 2 || sources.count > before; round++) {
        before = sources.count;
        for (int input = 0; input < count; input++) {
            for (int axis = 0; shapes[input] && axis < shapes[input]->count; axis++) {
                const struct index *size = shapes[input]->items[axis];
                struct shape_source source = {.input = input, .axis = axis};
                if ((round > 0 || index_as_atom(size)) && solve(size, &known, &source)) {
                    map_put_pointer(&known, index_as_atom(source.symbol), size);
                    VECTOR_PUSH(arena, &sources, source);
                }
            }
        }
    }
    return sources;
}
