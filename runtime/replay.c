// Builds, patches and launches CUDA graphs.
#include "runtime/replay.h"

#include <stdlib.h>
#include <string.h>

static void release_graph(struct replay_graph *graph, const struct driver *driver) {
    if (driver && graph->executable)
        driver->graph_destroy_executable(graph->executable);
    if (driver && graph->graph)
        driver->graph_destroy(graph->graph);
    free((void *)graph->nodes);
    commands_release(&graph->commands);
    *graph = (struct replay_graph){0};
}

static bool has_same_steps(const struct replay_graph *graph, const struct commands *commands) {
    if (!graph->executable || graph->commands.count != commands->count)
        return false;
    for (size_t i = 0; i < commands->count; i++)
        if (graph->commands.items[i].step != commands->items[i].step)
            return false;
    return true;
}

// Nodes form a chain, since intermediates share the workspace by their lifetimes in that order.
static stair_status add_node(struct replay_graph *graph, const struct stair_model *model, size_t index) {
    const struct stair_device *device = &model->device;
    const Plan__Step *step = graph->commands.items[index].step;
    CUgraphNode *node = &graph->nodes[index], *previous = index ? node - 1 : NULL;
    size_t dependencies = index ? 1 : 0;
    struct driver_command command;
    TRY(command_translate(&graph->commands, index, model, &command));
    CUresult result = CUDA_SUCCESS;
    if (step->kind == PLAN__STEP__KIND__LAUNCH)
        result = device->driver.graph_add_launch(node, graph->graph, previous, dependencies, &command.launch);
    else if (step->kind == PLAN__STEP__KIND__COPY)
        result =
            device->driver.graph_add_copy(node, graph->graph, previous, dependencies, &command.copy, device->context);
    else
        result =
            device->driver.graph_add_fill(node, graph->graph, previous, dependencies, &command.fill, device->context);
    return command_check(model, step, result);
}

static stair_status build(struct replay_graph *graph, const struct stair_model *model,
                          const struct commands *commands) {
    const struct stair_device *device = &model->device;
    struct commands *kept = &graph->commands;
    graph->nodes = (CUgraphNode *)calloc(commands->count, sizeof(CUgraphNode));
    kept->items = calloc(commands->count, sizeof *kept->items);
    kept->words = calloc(commands->word_count, sizeof *kept->words);
    if (!graph->nodes || !kept->items || !kept->words)
        return STATUS_NO_MEMORY();
    kept->count = kept->capacity = commands->count;
    kept->word_count = kept->word_capacity = commands->word_count;
    memcpy(kept->items, commands->items, commands->count * sizeof *kept->items);
    memcpy(kept->words, commands->words, commands->word_count * sizeof *kept->words);

    CUgraph created = NULL;
    TRY(DEVICE_CALL(device, "create a CUDA graph", graph_create, &created, 0));
    graph->graph = created;
    for (size_t i = 0; i < commands->count; i++)
        TRY(add_node(graph, model, i));
    CUgraphExec executable = NULL;
    TRY(DEVICE_CALL(device, "instantiate a CUDA graph", graph_instantiate, &executable, graph->graph, 0));
    graph->executable = executable;
    return STAIR_OK;
}

static stair_status patch_node(const struct replay_graph *graph, const struct stair_model *model, size_t index) {
    const struct stair_device *device = &model->device;
    const Plan__Step *step = graph->commands.items[index].step;
    CUgraphNode node = graph->nodes[index];
    struct driver_command command;
    TRY(command_translate(&graph->commands, index, model, &command));
    CUresult result = CUDA_SUCCESS;
    if (step->kind == PLAN__STEP__KIND__LAUNCH)
        result = device->driver.graph_set_launch(graph->executable, node, &command.launch);
    else if (step->kind == PLAN__STEP__KIND__COPY)
        result = device->driver.graph_set_copy(graph->executable, node, &command.copy, device->context);
    else
        result = device->driver.graph_set_fill(graph->executable, node, &command.fill, device->context);
    return command_check(model, step, result);
}

static stair_status patch(struct replay_graph *graph, const struct stair_model *model,
                          const struct commands *commands) {
    for (size_t i = 0; i < commands->count; i++) {
        const struct command *command = &commands->items[i];
        const uint64_t *wanted = commands->words + command->first_word;
        uint64_t *present = graph->commands.words + command->first_word;
        if (memcmp(present, wanted, command->word_count * sizeof *wanted) == 0)
            continue;
        memcpy(present, wanted, command->word_count * sizeof *wanted);
        TRY(patch_node(graph, model, i));
    }
    return STAIR_OK;
}

stair_status replay_update(struct replay *replay, const struct stair_model *model, const struct commands *commands) {
    size_t found = 0;
    while (found < REPLAY_GRAPHS - 1 && !has_same_steps(&replay->graphs[found], commands))
        found++;
    struct replay_graph chosen = replay->graphs[found], *graph = &replay->graphs[0];
    memmove(graph + 1, graph, found * sizeof *graph);
    *graph = chosen;
    // The driver may decline a patch, such as a longer fill or a copy from another kind of allocation.
    if (has_same_steps(graph, commands) && patch(graph, model, commands) == STAIR_OK)
        return STAIR_OK;
    release_graph(graph, &model->device.driver);
    stair_status status = build(graph, model, commands);
    if (status != STAIR_OK)
        release_graph(graph, &model->device.driver);
    return status;
}

stair_status replay_launch(const struct replay *replay, const struct stair_model *model, CUstream stream) {
    return DEVICE_CALL(&model->device, "run the model", graph_launch, replay->graphs[0].executable, stream);
}

void replay_release(struct replay *replay, const struct stair_model *model, bool has_context) {
    for (int i = 0; i < REPLAY_GRAPHS; i++)
        release_graph(&replay->graphs[i], has_context ? &model->device.driver : NULL);
}
