// Checks maps between shapes on random chains of reshapes and transposes, against arrays that are really moved.
#include "fixture.h"

#include <string.h>

enum { MOST_FACTORS = 5 };

// Symbols m and n, then axes.
struct place {
    int64_t symbols[2], axes[INDEX_MAX_RANK];
};

static int64_t leaf_value(const struct index_atom *atom, void *state) {
    const struct place *place = state;
    return atom->kind == ATOM_SYMBOL ? place->symbols[atom->name[0] - 'm'] : place->axes[atom->number];
}

static int64_t value_at(const struct index *index, struct place place) {
    return index_evaluate(index, leaf_value, &place);
}

// The place of the element at a row-major position.
static struct place place_of(struct place place, const struct index_list *shape, int64_t position) {
    for (int axis = shape->count; axis-- > 0;) {
        int64_t extent = value_at(shape->items[axis], place);
        place.axes[axis] = position % extent;
        position /= extent;
    }
    return place;
}

static int64_t position_of(const struct index_list *coordinates, const struct index_list *shape, struct place place) {
    int64_t position = 0;
    for (int axis = 0; axis < shape->count; axis++) {
        int64_t extent = value_at(shape->items[axis], place), coordinate = value_at(coordinates->items[axis], place);
        if (coordinate < 0 || coordinate >= extent)
            return -1;
        position = position * extent + coordinate;
    }
    return position;
}

// A tensor whose axes are groups of neighbouring factors, and the sizes at which it is tried.
struct chain {
    struct fixture *fixture;
    struct place sizes;
    int count;
    const struct index *factors[MOST_FACTORS];
    int64_t elements;
};

static struct chain random_factors(struct fixture *fixture) {
    struct chain chain = {
        fixture, {{pick(fixture, 1, 4), pick(fixture, 2, 5)}}, pick(fixture, 1, MOST_FACTORS), {0}, 1};
    const struct index *m = index_symbol(fixture->pool, "m", 1, 64, 1),
                       *n = index_symbol(fixture->pool, "n", 2, 512, 2);
    bool symbolic = fixture->seed % 2;
    for (int i = 0; i < chain.count; i++) {
        const struct index *symbols[] = {m, n, n};
        bool is_symbol = symbolic && !pick(fixture, 0, 2);
        chain.factors[i] = is_symbol ? PICK_FROM(fixture, symbols) : index_constant(fixture->pool, pick(fixture, 1, 4));
        chain.elements *= value_at(chain.factors[i], chain.sizes);
    }
    return chain;
}

// Groups the factors at random. `starts` gets each axis's first factor, and then their count.
static const struct index_list *random_shape(const struct chain *chain, int starts[static MOST_FACTORS + 1]) {
    const struct index_list *shape = index_list_empty(chain->fixture->pool);
    for (int i = 0; i < chain->count; i++) {
        int last = shape->count - 1;
        if (i && pick(chain->fixture, 0, 1)) {
            shape = index_list_replace(shape, last, index_mul(shape->items[last], chain->factors[i]));
        } else {
            starts[shape->count] = i;
            shape = index_list_append(shape, chain->factors[i]);
        }
    }
    starts[shape->count] = chain->count;
    return shape;
}

static void shuffle(struct fixture *fixture, int *order, int count) {
    for (int i = 0; i < count; i++) {
        int other = pick(fixture, 0, i);
        order[i] = i;
        order[i] = order[other];
        order[other] = i;
    }
}

static const struct index_list *reshape_map(const struct index_list *from, const struct index_list *to) {
    return index_unflatten(index_flatten(index_identity(to), to), from);
}

static void rejoin_trial(struct fixture *fixture) {
    struct chain chain = random_factors(fixture);
    int starts[MOST_FACTORS + 1];
    if (!pick(fixture, 0, 3))
        chain.factors[pick(fixture, 0, chain.count - 1)] = index_add_by(index_symbol(fixture->pool, "m", 1, 64, 1), 1);
    const struct index_list *a = random_shape(&chain, starts), *b = random_shape(&chain, starts);
    const struct index_list *map = reshape_map(a, b);
    const struct index *flat = index_flatten(map, a);
    CHECK(fixture, flat == index_flatten(index_identity(b), b), "%s to %s: %s", show_list(a), show_list(b), show(flat));
    const struct index_list *back = index_list_at(map, reshape_map(b, a));
    CHECK(fixture, back == index_identity(a), "%s to %s and back: %s", show_list(a), show_list(b), show_list(back));
    const struct index_list *guards = index_guard_inside(index_list_empty(fixture->pool), map, a);
    CHECK(fixture, !guards->count, "%s to %s by %s needs %s", show_list(a), show_list(b), show_list(map),
          show_list(guards));
}

static void reshapes_rejoin_and_need_no_guards(void **state) {
    (void)state;
    for_each_seed(4000, rejoin_trial);
}

// A view of a tensor, and for each of its elements the position in the tensor that it shows.
struct view {
    const struct index_list *shape, *coordinates;
    int64_t *shown;
};

static struct view reshape_and_transpose(struct chain *chain, struct view view) {
    int starts[MOST_FACTORS + 1] = {0}, order[MOST_FACTORS] = {0};
    const struct index_list *grouped = random_shape(chain, starts), *shape = grouped, *map = grouped;
    struct chain before = *chain;
    shuffle(chain->fixture, order, shape->count);
    for (int axis = 0, next = 0; axis < shape->count; axis++) {
        shape = index_list_replace(shape, axis, grouped->items[order[axis]]);
        map = index_list_replace(map, order[axis], index_axis(axis, shape->items[axis]));
        for (int i = starts[order[axis]]; i < starts[order[axis] + 1]; i++)
            chain->factors[next++] = before.factors[i];
    }
    int64_t *shown = ARENA_ARRAY(shape->pool->arena, int64_t, chain->elements);
    for (int64_t i = 0; i < chain->elements; i++)
        shown[i] = view.shown[position_of(map, grouped, place_of(chain->sizes, shape, i))];
    return (struct view){shape, index_list_at(index_list_at(view.coordinates, reshape_map(view.shape, grouped)), map),
                         shown};
}

static void check_inverse(const struct chain *chain, struct view view, const struct index *position, bool required) {
    const struct index *wanted = index_variable(0, index_list_product(view.shape));
    const struct index_list *inverse = index_invert(position, view.shape, wanted);
    CHECK(chain->fixture, inverse || !required, "%s over %s", show(position), show_list(view.shape));
    for (int64_t i = 0; inverse && i < chain->elements; i++) {
        struct place place = chain->sizes;
        place.axes[0] = view.shown[i];
        CHECK(chain->fixture, position_of(inverse, view.shape, place) == i, "%s over %s: %s", show(position),
              show_list(view.shape), show_list(inverse));
    }
}

// The complement must count, in row-major order, the elements that share each value of `part`.
static void check_complement(const struct chain *chain, struct view view, const struct index *part, bool required) {
    const struct index *complement = index_complement(part, view.shape);
    CHECK(chain->fixture, complement || !required, "%s over %s", show(part), show_list(view.shape));
    CHECK(chain->fixture, !complement || index_is(complement, 0) || !index_invert(part, view.shape, part), "%s",
          show(part));
    int64_t *counts = ARENA_ARRAY(part->pool->arena, int64_t, chain->elements);
    for (int64_t i = 0; complement && i < chain->elements; i++) {
        struct place place = place_of(chain->sizes, view.shape, i);
        int64_t expected = counts[value_at(part, place)]++;
        CHECK(chain->fixture, value_at(complement, place) == expected, "%s over %s: %s", show(part),
              show_list(view.shape), show(complement));
    }
}

static void chain_trial(struct fixture *fixture) {
    struct chain chain = random_factors(fixture);
    int starts[MOST_FACTORS + 1];
    const struct index_list *source = random_shape(&chain, starts);
    struct view view = {source, index_identity(source), ARENA_ARRAY(source->pool->arena, int64_t, chain.elements)};
    for (int64_t i = 0; i < chain.elements; i++)
        view.shown[i] = i;
    for (int step = 0; step < 3; step++) {
        view = reshape_and_transpose(&chain, view);
        const struct index *position = index_flatten(view.coordinates, source);
        for (int64_t i = 0; i < chain.elements; i++) {
            struct place place = place_of(chain.sizes, view.shape, i);
            CHECK(fixture, position_of(view.coordinates, source, place) == view.shown[i], "%s",
                  show_list(view.coordinates));
            CHECK(fixture, value_at(position, place) == view.shown[i], "%s", show(position));
        }
        const struct index_list *guards = index_guard_inside(index_list_empty(fixture->pool), view.coordinates, source);
        CHECK(fixture, !guards->count, "%s over %s needs %s", show_list(view.coordinates), show_list(view.shape),
              show_list(guards));
        check_inverse(&chain, view, position, true);
        check_complement(&chain, view, view.coordinates->items[pick(fixture, 0, source->count - 1)], true);
    }
}

static void chains_of_views_compose_and_invert(void **state) {
    (void)state;
    for_each_seed(2000, chain_trial);
}

// Sums of arbitrary digits overlap, collide and leave gaps, which must be refused or else handled rightly.
static void digits_trial(struct fixture *fixture) {
    static const int numbers[] = {1, 1, 2, 2, 3, 4, 6, 8, 12};
    int rank = pick(fixture, 1, 2);
    int64_t sides[] = {PICK_FROM(fixture, numbers), 0};
    sides[1] = PICK_FROM(fixture, numbers);
    const struct index_list *shape = index_list_of_numbers(fixture->pool, rank, sides);
    const struct index *position = index_constant(fixture->pool, 0);
    for (int i = pick(fixture, 1, 3); i > 0; i--) {
        const struct index *digit = index_identity(shape)->items[pick(fixture, 0, rank - 1)];
        digit = index_div_by(digit, PICK_FROM(fixture, numbers));
        digit = pick(fixture, 0, 1) ? index_mod_by(digit, PICK_FROM(fixture, numbers)) : digit;
        position = index_add(position, index_mul_by(digit, PICK_FROM(fixture, numbers)));
    }
    struct chain chain = {fixture, .elements = index_list_product(shape)->constant};
    struct view view = {shape, NULL, ARENA_ARRAY(fixture->pool->arena, int64_t, chain.elements)};
    int64_t *counts = ARENA_ARRAY(fixture->pool->arena, int64_t, position->high + 1);
    const struct index *complement = index_complement(position, shape);
    for (int64_t i = 0; i < chain.elements; i++) {
        struct place place = place_of(chain.sizes, shape, i);
        view.shown[i] = value_at(position, place);
        int64_t expected = counts[view.shown[i]]++;
        CHECK(fixture, !complement || value_at(complement, place) == expected, "%s over %s: %s", show(position),
              show_list(shape), show(complement));
    }
    check_inverse(&chain, view, position, false);
}

static void arbitrary_digits_are_never_misread(void **state) {
    (void)state;
    for_each_seed(10000, digits_trial);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reshapes_rejoin_and_need_no_guards),
        cmocka_unit_test(chains_of_views_compose_and_invert),
        cmocka_unit_test(arbitrary_digits_are_never_misread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
