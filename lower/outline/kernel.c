// Writes one group as a loop-level kernel, and its launch.
#include "ir/scalar.h"
#include "ir/text.h"
#include "lower/graph/slices.h"
#include "lower/outline/products.h"
#include "lower/schedule/attention/fit.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

struct group_writer {
    struct kernel_writer writer;
    struct loop_nest rows, columns;
    struct product_writer product;
    struct map members;
};

// A member's place among all the group's rows and columns.
static const struct index *position_in(const struct group *group, const struct member *plan, const struct index *row,
                                       const struct index *column) {
    return plan->place.column ? index_add(index_mul(row, index_list_product(group->columns)), column) : row;
}

static const struct index_list *coordinates_of(const struct group_writer *self, const struct ir_node *member) {
    const struct group *group = self->writer.group;
    const struct member *plan = member_of(self->writer.fusion, member);
    if (member == group->root)
        return follows_row(member) && plan->group == group
                   ? index_list_join(self->rows.coordinates, self->columns.coordinates)
                   : self->rows.coordinates;
    const struct index_list *coordinates =
        index_invert(position_in(group, plan, plan->place.row, plan->place.column), member->type->shape,
                     position_in(group, plan, self->rows.position, self->columns.position));
    assert(coordinates);
    return coordinates;
}

static struct ir_node *member_value(struct group_writer *self, const struct ir_node *member);

static struct ir_node *write_reduction(struct group_writer *self, const struct ir_node *reduce) {
    struct ir_builder *builder = &self->writer.builder;
    ir_open_region(builder);
    struct ir_node *term =
        member_of(self->writer.fusion, reduce->operands[0])->group != self->writer.group
            ? element_read(&self->writer, reduce->operands[0],
                           unguarded(index_list_join(self->rows.coordinates, self->columns.coordinates)))
            : member_value(self, reduce->operands[0]);
    element_credit(&self->writer, reduce);
    return ir_emit(builder, (struct ir_node){OP_FOLD, .type = term->type, .body = ir_close_region(builder, 1, &term),
                                             .fold = {self->columns.variables, reduce->reduce.combine}});
}

// The elements of a member's operands from `first` on, which have its shape.
static struct ir_node **operand_values(struct group_writer *self, const struct ir_node *member, int first) {
    struct kernel_writer *writer = &self->writer;
    struct ir_node **values = ARENA_ARRAY(writer->builder.arena, struct ir_node *, member->operand_count);
    for (int i = first; i < member->operand_count; i++)
        values[i - first] = member_of(writer->fusion, member->operands[i])->group == writer->group
                                ? member_value(self, member->operands[i])
                                : element_read(writer, member->operands[i], unguarded(coordinates_of(self, member)));
    return values;
}

static struct ir_node *write_scan(struct group_writer *self, const struct ir_node *scan) {
    struct ir_node **operands = operand_values(self, scan, 0);
    element_credit(&self->writer, scan);
    return ir_emit(&self->writer.builder,
                   (struct ir_node){OP_SCAN, .type = operands[0]->type, .operands = operands,
                                    .operand_count = scan->operand_count, .scan.combine = scan->scan.combine});
}

static struct ir_node *compute_member(struct group_writer *self, const struct ir_node *member) {
    struct kernel_writer *writer = &self->writer;
    bool is_own = member_of(writer->fusion, member)->group == writer->group;
    if (is_own && member->op == OP_REDUCE)
        return write_reduction(self, member);
    if (is_own && is_product(member))
        return product_write(&self->product, member);
    if (is_own && member->op == OP_SCAN)
        return write_scan(self, member);
    if (is_own && member->op == OP_SORT)
        return element_order(writer, member, self->rows.coordinates);
    if (member == writer->group->root || member_of(writer->fusion, member)->starts)
        return element_read(writer, member, unguarded(self->rows.coordinates));
    if (member->op == OP_GATHER) {
        struct ir_node **coordinates = operand_values(self, member, 1);
        element_credit(writer, member);
        return element_gather(writer, member, unguarded(coordinates_of(self, member)), coordinates);
    }
    if (member->op == OP_CHECK)
        return element_check(writer, member, *operand_values(self, member, 0), index_list_empty(writer->builder.pool));
    if (member->op == OP_CONCAT)
        return element_read(writer, member, unguarded(coordinates_of(self, member)));
    if (member->op == OP_VIEW) {
        element_credit(writer, member);
        return member_value(self, member->operands[0]);
    }
    return element_apply(writer, member, operand_values(self, member, 0));
}

static struct ir_node *member_value(struct group_writer *self, const struct ir_node *member) {
    struct ir_node *value = map_get_pointer(&self->members, member);
    if (!value || !value->parent->open) {
        value = element_settled(&self->writer, member, compute_member(self, member));
        map_put_pointer(&self->members, member, value);
    }
    return value;
}

// The address of the kernel's main load when it computes a member's element at `coordinates`.
static int64_t main_address(const struct group_writer *self, const struct ir_node *member,
                            const struct index_list *coordinates) {
    const struct group *group = self->writer.group;
    const struct member *plan = member_of(self->writer.fusion, member);
    const struct ir_node *load = self->writer.main_load;
    const struct index *row = index_at(plan->place.row, coordinates);
    bool is_minor = !load || index_typical(tensor_count(load->operands[0])) < index_typical(tensor_count(member)) / 16;
    const struct index *column = plan->place.column ? index_at(plan->place.column, coordinates) : NULL;
    // A sort's threads hold neighbouring places, wherever their keys came from.
    if (group->root->op == OP_SORT || (is_minor && group->ordered))
        return index_typical(position_in(group, plan, row, column));
    if (is_minor || (is_product(group->root) && !fusion_is_gemv(self->writer.fusion, group->root)))
        return index_typical(row);
    index_bindings bindings = {0};
    const struct index_list *at = index_unflatten(row, group->rows);
    for (int i = 0; i < at->count; i++)
        index_bind(&bindings, self->rows.coordinates->items[i], at->items[i]);
    at = column ? index_unflatten(column, group->columns) : NULL;
    for (int i = 0; at && i < at->count; i++)
        index_bind(&bindings, self->columns.coordinates->items[i], at->items[i]);
    int64_t address = index_typical(index_substitute(ir_access_offset(load), &bindings));
    // Gathered terms do not move with the column, which should still come next after an axis that is contiguous.
    return group->ordered && column ? 2 * address + 3 * index_typical(column) : address;
}

// The axis of a member along which the kernel's reads, or its accumulators, lie closest together.
static int quick_axis(const struct group_writer *self, const struct ir_node *member) {
    const struct index_list *shape = member->type->shape, *origin = origin_of(shape);
    int64_t start = main_address(self, member, origin), least = INT64_MAX;
    int best = -1, still = -1;
    for (int axis = 0; axis < shape->count; axis++) {
        if (index_is(shape->items[axis], 1))
            continue;
        int64_t step =
            llabs(main_address(self, member, index_list_replace(origin, axis, index_constant(shape->pool, 1))) - start);
        if (step && step <= least) {
            least = step;
            best = axis;
        }
        still = step ? still : axis;
    }
    // A ranged axis would put its size into every other stride, which only contiguous reads repay.
    bool is_costly = best >= 0 && least > 1 && !index_is_constant(shape->items[best]);
    return is_costly && still > best && is_mapped(self->writer.group->root) ? still : best;
}

static const struct index_list *moved_along(const struct ir_node *concat, const struct index_list *coordinates,
                                            const struct index *start) {
    return index_list_replace(coordinates, (int)concat->axis, index_add(coordinates->items[concat->axis], start));
}

// From coordinates in a shape that has one of the other's axes as two.
static const struct index_list *join_axes(const struct index_list *at, const struct index_list *split,
                                          const struct index_list *shape) {
    int axis = 0;
    while (axis + 1 < shape->count && split->items[axis] == shape->items[axis])
        axis++;
    const struct index *joined = index_flatten(index_list_slice(at, axis, 2), index_list_slice(split, axis, 2));
    return index_list_join(index_list_append(index_list_slice(at, 0, axis), joined),
                           index_list_slice(at, axis + 2, at->count - axis - 2));
}

// `sink` may be NULL.
static void store(struct group_writer *self, const struct ir_node *member, struct ir_node *buffer,
                  const struct sink *sink) {
    struct ir_builder *builder = &self->writer.builder;
    struct ir_node *value = ir_cast(builder, member_value(self, member), buffer->type->dtype);
    const struct index_list *coordinates = coordinates_of(self, member), *guards = index_list_empty(builder->pool);
    if (sink && sink->slice_start)
        coordinates = moved_along(sink->slice->operands[0], coordinates, sink->slice_start);
    if (sink && sink->slice)
        coordinates = slice_invert(slice_of_view(sink->slice), coordinates, &guards);
    if (sink && sink->updates) {
        const struct index_list *shape = sink->destination->operands[1]->type->shape;
        if (sink->slice && coordinates->count != shape->count)
            coordinates = join_axes(coordinates, sink->slice->type->shape, shape);
        element_scatter(&self->writer, sink->destination, buffer, (struct place){coordinates, guards}, value);
        return;
    }
    if (sink && sink->start)
        coordinates = moved_along(sink->destination, coordinates, sink->start);
    guards = index_guard_inside(index_guard_all(guards, self->writer.live), coordinates, buffer->type->shape);
    struct ir_node *parameter = element_parameter(&self->writer, buffer, false);
    ir_emit(builder, (struct ir_node){OP_STORE, IR_OPERANDS(parameter, value), .access = {coordinates, guards}});
}

static struct ir_node **buffer_of(const struct group_writer *self, const struct ir_node *value) {
    return &self->writer.outliner->buffers[value->id];
}

static struct ir_node *allocate(const struct group_writer *self, const struct ir_node *value,
                                const struct ir_type *type) {
    struct ir_builder *host = &self->writer.outliner->host;
    return ir_emit(host, (struct ir_node){OP_ALLOCATE, .type = type, .location = value->location,
                                          .index = index_constant(host->pool, -1)});
}

// The first kernel to write part of a concat or a scatter decides its order.
static struct ir_node *sink_buffer(struct group_writer *self, const struct sink *sink) {
    const struct fusion *fusion = self->writer.fusion;
    const struct ir_node *owner = sink->destination;
    while (need_of(fusion, owner)->host)
        owner = need_of(fusion, owner)->host;
    if (!*buffer_of(self, owner)) {
        bool is_member = member_of(fusion, sink->value)->group == self->writer.group;
        member_value(self, sink->value);
        *buffer_of(self, owner) =
            allocate(self, owner, layout_of_value(fusion, owner, is_member ? quick_axis(self, sink->value) : -1));
    }
    for (const struct ir_node *part = sink->destination; part != owner; part = need_of(fusion, part)->host)
        *buffer_of(self, part) = *buffer_of(self, owner);
    return *buffer_of(self, owner);
}

// Later kernels can read a value where it goes anyway: to a result, or to a scatter that takes over its memory.
static void store_intermediate(struct group_writer *self, const struct ir_node *member) {
    const struct fusion *fusion = self->writer.fusion;
    member_value(self, member);
    const struct ir_type *type = layout_of_value(fusion, member, quick_axis(self, member));
    for (int i = 0; i < self->writer.group->sinks.count; i++) {
        const struct sink *sink = &self->writer.group->sinks.items[i];
        const struct ir_node *owner = sink->destination;
        if (sink->value != member || sink->slice ||
            (owner->op != OP_EXTRACT && fusion->destinations[owner->id] != member))
            continue;
        struct ir_node *buffer = sink_buffer(self, sink);
        if (buffer->type == type ||
            (!need_of(fusion, member)->reader && dtype_size(buffer->type->dtype) >= dtype_size(type->dtype))) {
            *buffer_of(self, member) = buffer;
            return;
        }
    }
    *buffer_of(self, member) = allocate(self, member, type);
    store(self, member, *buffer_of(self, member), NULL);
}

// A 16-bit total is taken in f32, which has atomics.
static void clear_total(struct group_writer *self, const struct ir_node *total) {
    struct ir_builder *builder = &self->writer.builder;
    const struct index_list *shape = total->type->shape;
    *buffer_of(self, total) = allocate(self, total, ir_buffer_type(builder->context, DTYPE_F32, shape, NULL));
    struct ir_node *identity = ir_constant(builder, ir_scalar_type(builder->context, DTYPE_F32),
                                           ir_scalar_identity((enum ir_op)total->reduce.combine, DTYPE_F32));
    element_credit(&self->writer, total);
    ir_emit(builder,
            (struct ir_node){OP_STORE,
                             IR_OPERANDS(element_parameter(&self->writer, *buffer_of(self, total), false), identity),
                             .access = {origin_of(shape)}});
}

static void add_to_total(struct group_writer *self, const struct sink *sink) {
    struct ir_builder *builder = &self->writer.builder;
    const struct ir_node *total = sink->destination;
    struct ir_node *term = ir_cast(builder, member_value(self, sink->value), total->type->dtype);
    term = ir_cast(builder, term, DTYPE_F32);
    element_credit(&self->writer, total);
    ir_emit(builder,
            (struct ir_node){
                OP_ATOMIC, IR_OPERANDS(element_parameter(&self->writer, *buffer_of(self, total), false), term),
                .access = {origin_of(total->type->shape), self->writer.live, .combine = total->reduce.combine}});
}

// Returns whether there was anything to store.
static bool store_members(struct group_writer *self, bool by_element) {
    const struct group *group = self->writer.group;
    const struct fusion *fusion = self->writer.fusion;
    int before = self->writer.builder.region->nodes.count;
    for (int i = 0; i < group->members.count; i++) {
        const struct ir_node *member = group->members.items[i];
        if (store_of(fusion, member)->stored && !store_of(fusion, member)->stored_as &&
            (member_of(fusion, member)->place.membership == MEMBER_BY_ELEMENT) == by_element)
            store_intermediate(self, member);
    }
    for (int i = 0; i < group->sinks.count; i++) {
        struct sink sink = group->sinks.items[i];
        const struct member *plan = member_of(fusion, sink.value);
        if ((plan->group == group && plan->place.membership == MEMBER_BY_ELEMENT) != by_element)
            continue;
        if (sink.destination->op == OP_REDUCE)
            add_to_total(self, &sink);
        else
            store(self, sink.value, sink_buffer(self, &sink), &sink);
    }
    return self->writer.builder.region->nodes.count > before;
}

static void write_body(struct group_writer *self) {
    struct ir_builder *builder = &self->writer.builder;
    const struct group *group = self->writer.group;
    bool has_runs = is_grouped_in_runs(group->root) && member_of(self->writer.fusion, group->root)->group == group;
    self->rows = element_open_nest(builder, has_runs ? product_shape_in_runs(group->root) : group->rows);
    self->writer.live = index_list_empty(builder->pool);
    self->columns = element_open_nest(builder, group->columns);
    self->product =
        (struct product_writer){&self->writer, self->rows.coordinates, .flops = index_constant(builder->pool, 0)};
    ir_open_region(builder);
    self->writer.rows = builder->region;
    if (has_runs)
        product_enter_run(&self->product, group->root, &self->rows);
    // Values by row come first, so that no fold computes one again for each column.
    for (int i = 0; i < group->members.count; i++)
        if (member_of(self->writer.fusion, group->members.items[i])->place.membership == MEMBER_BY_ROW)
            member_value(self, group->members.items[i]);
    ir_open_region(builder);
    bool any = store_members(self, true);
    struct ir_region *inner = ir_close_region(builder, 0, NULL);
    if (any)
        ir_emit(builder, (struct ir_node){OP_PARALLEL, .body = inner, .variables = self->columns.variables});
    store_members(self, false);
    for (int i = 0; i < group->clears.count; i++)
        clear_total(self, group->clears.items[i]);
    if (group->scatters)
        element_scatter(&self->writer, group->root, *buffer_of(self, group->root), unguarded(self->rows.coordinates),
                        NULL);
    builder->location = NULL;
    ir_emit(builder, (struct ir_node){OP_PARALLEL, .body = ir_close_region(builder, 0, NULL),
                                      .variables = self->rows.variables});
}

// Names the module's newest kernel after its text, or drops it if an equal one has that name already.
static const char *name_kernel(struct outliner *outliner, const struct group *group, struct ir_function *kernel) {
    struct text key = {outliner->host.arena};
    ir_print_kernel_key(&key, kernel);
    const char *name = map_get(&outliner->kernels, key.bytes, key.length);
    if (name) {
        outliner->host.module->kernels.count--;
        return name;
    }
    enum ir_op op = group->root->op;
    const char *kind = group->scatters || (group->members.count && !is_mapped(group->root)) ? ir_ops[op].name : "map";
    uint32_t hash = (uint32_t)hash_bytes(key.bytes, key.length);
    do
        name = arena_format(outliner->host.arena, "%s_%08" PRIx32, kind, hash++);
    while (map_get_string(&outliner->kernels, name));
    map_put_string(&outliner->kernels, name, name);
    map_put(&outliner->kernels, key.bytes, key.length, name);
    return kernel->name = ir_string(outliner->host.context, name);
}

static void note_unbounded_keys(struct outliner *outliner, const struct group *group,
                                const struct ir_function *kernel) {
    struct arena *arena = outliner->host.arena;
    const char *reason = attention_why_unbounded(arena, kernel->body->nodes.items[kernel->body->nodes.count - 1]);
    const char *name = group->root->location ? group->root->location->name : "attention";
    if (reason)
        ir_emit(&outliner->host,
                (struct ir_node){OP_NOTE,
                                 .name = arena_format(arena, "%s visits every key that it gathers: %s", name, reason)});
}

void outline_group(struct outliner *outliner, const struct group *group) {
    struct ir_module *module = outliner->host.module;
    struct arena *arena = outliner->host.arena;
    struct group_writer self = {{outliner, &outliner->fusion, group, .elements = {arena}, .variables = {arena},
                                 .faults = {arena}, .intervals = {arena}, .code_values = {arena}, .named = {arena},
                                 .sources = {arena}},
                                .members = {arena}};
    struct kernel_writer *writer = &self.writer;
    writer->builder = ir_build_kernel(module, "", &writer->kernel);
    write_body(&self);
    const char *name = name_kernel(outliner, group, writer->kernel);
    if (group->root->op == OP_ATTENTION && name == writer->kernel->name)
        note_unbounded_keys(outliner, group, writer->kernel);
    fusion_write_reasons(&outliner->fusion, group, &outliner->host);
    ir_emit(&outliner->host,
            (struct ir_node){OP_LAUNCH, .operand_count = writer->arguments.count, .operands = writer->arguments.items,
                             .launch = {name, .sources = text_string(&writer->sources), .flops = self.product.flops}});
}
