#include "server/base/image.h"

#include "common/base/copy.h"

#define MAX_VARINT 10

PsBlob *blob_new(size_t capacity)
{
    PsBlob *blob = g_malloc(sizeof *blob + capacity);
    *blob = (PsBlob){.capacity = capacity};
    return blob;
}

uint8_t *blob_extend(PsBlob **blobp, size_t size)
{
    PsBlob *blob = *blobp;
    if (blob->size + size > blob->capacity) {
        blob->capacity = 2 * blob->capacity + size;
        blob = *blobp = g_realloc(blob, sizeof *blob + blob->capacity);
    }
    blob->size += size;
    return blob->bytes + blob->size - size;
}

static uint64_t spoil(PsImage *image)
{
    *image->is_badp = true;
    image->at = image->end;
    return 0;
}

static uint64_t read_number(PsImage *image)
{
    uint64_t value = 0;
    for (unsigned shift = 0; image->at < image->end && shift < 64; shift += 7) {
        value |= (uint64_t)(*image->at & 0x7f) << shift;
        if (*image->at++ < 0x80)
            return value;
    }
    return value ? spoil(image) : 0;
}

uint64_t image_number(PsImage *image, uint64_t value, uint64_t most)
{
    if (image_is_read(image)) {
        value = read_number(image);
        return value <= most ? value : spoil(image);
    }
    uint8_t *at = blob_extend(image->blobp, MAX_VARINT), *end = at + MAX_VARINT;
    uint64_t rest = value;
    for (; rest >= 0x80; rest >>= 7)
        *at++ = (uint8_t)(rest | 0x80);
    *at++ = (uint8_t)rest;
    (*image->blobp)->size -= (size_t)(end - at);
    return value;
}

void image_double(PsImage *image, double *valuep)
{
    uint64_t bits = 0;
    memcpy(&bits, valuep, sizeof bits);
    bits = GUINT64_SWAP_LE_BE(bits); /* round numbers end in zeros, and are then short */
    bits = GUINT64_SWAP_LE_BE(image_number(image, bits, UINT64_MAX));
    if (image_is_read(image))
        memcpy(valuep, &bits, sizeof bits);
}

void image_bytes(PsImage *image, const void **bytesp, size_t *sizep)
{
    size_t size = image_number(image, *sizep, SIZE_MAX / 2);
    if (!image_is_read(image)) {
        size_t gap = size ? -(*image->blobp)->size % 8 : 0;
        uint8_t *at = memset(blob_extend(image->blobp, gap + size), 0, gap);
        if (size)
            copy_values(at + gap, *bytesp, size);
        return;
    }
    size_t gap = size ? -(uintptr_t)image->at % 8 : 0;
    if (gap + size > (size_t)(image->end - image->at))
        gap = size = spoil(image);
    *bytesp = size ? image->at + gap : (const void *)"";
    *sizep = size;
    image->at += gap + size;
}

void image_text(PsImage *image, char *text, size_t room)
{
    const void *bytes = text;
    size_t size = image_is_read(image) ? 0 : strlen(text);
    image_bytes(image, &bytes, &size);
    if (!image_is_read(image))
        return;
    if (size >= room || !g_utf8_validate_len(bytes, size, NULL))
        size = spoil(image);
    memcpy(text, bytes, size);
    text[size] = '\0';
}

void image_gbytes(PsImage *image, GBytes **bytesp)
{
    if (!image_number(image, *bytesp != NULL, true))
        return;
    size_t size = 0;
    const void *bytes = image_is_read(image) ? NULL : g_bytes_get_data(*bytesp, &size);
    image_bytes(image, &bytes, &size);
    if (image_is_read(image))
        *bytesp = g_bytes_new(bytes, size);
}

void image_error(PsImage *image, PsError *error)
{
    IMAGE_UP_TO(image, error->status, UINT16_MAX);
    if (image_is_read(image) && error->status == PS_PENDING)
        error->status = (PsStatus)spoil(image);
    if (error->status != PS_OK)
        image_text(image, error->message, sizeof error->message);
}

void image_rules(PsImage *image, PsRules *rules)
{
    IMAGE_UP_TO(image, rules->n_trainers, MAX_TRAINERS);
    IMAGE_UP_TO(image, rules->mode, MODE_ASYNC);
    IMAGE_NUMBER(image, rules->staleness);
    IMAGE_UP_TO(image, rules->quorum, MAX_TRAINERS);
    IMAGE_NUMBER(image, rules->elastic);
    IMAGE_UP_TO(image, rules->lease, NEVER);
    IMAGE_UP_TO(image, rules->join_timeout, NEVER);
    if (image_is_read(image) && !rules->n_trainers)
        rules->n_trainers = 1 + (uint32_t)spoil(image);
}

/* A definition that is read is checked as a client's would be. */
static void check_definition(PsImage *image, PsDefinition *definition)
{
    PsDefinition given = *definition;
    PsSpec spec = definition_spec(&given);
    if (definition_init(definition, given.name, given.shape, given.n_dims, (int64_t)given.width, &spec,
                        &(PsError){0}) != PS_OK)
        spoil(image);
    definition->revision = given.revision;
}

void image_definition(PsImage *image, PsDefinition *definition)
{
    image_text(image, definition->name, sizeof definition->name);
    image_text(image, definition->init, sizeof definition->init);
    image_text(image, definition->optimizer, sizeof definition->optimizer);
    IMAGE_UP_TO(image, definition->width, MAX_WIDTH);
    IMAGE_UP_TO(image, definition->n_dims, PS_MAX_DIMS);
    for (size_t i = 0; i < definition->n_dims; i++)
        IMAGE_NUMBER(image, definition->shape[i]);
    IMAGE_UP_TO(image, definition->dtype, UINT8_MAX);
    IMAGE_UP_TO(image, definition->storage, UINT8_MAX);
    IMAGE_UP_TO(image, definition->reduce, UINT8_MAX);
    IMAGE_NUMBER(image, definition->on_arrival);
    image_double(image, &definition->scale);
    IMAGE_NUMBER(image, definition->seed);
    IMAGE_UP_TO(image, definition->revision, INT64_MAX);
    for (const PsPolicy *policy = policies; policy < policies + N_POLICIES; policy++)
        IMAGE_NUMBER(image, G_STRUCT_MEMBER(uint64_t, definition, policy->in_definition));
    if (image_is_read(image))
        check_definition(image, definition);
}
