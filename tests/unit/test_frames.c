/* Frames, with seeded random contents: what is written reads back, and damage is an error and no crash. */
#include "common/wire/frame.h"
#include "common/wire/message.h"
#include "support/harness.h"

enum {
    N_PIECES = 5
};

typedef struct {
    PsFrameWriter writer;
    size_t size;
    uint8_t bytes[FRAME_CAPACITY] __attribute__((aligned(8)));
} PsSample;

static uint8_t payload_byte(const PsRecord *record, size_t at)
{
    return (uint8_t)(record->sequence + at * 31);
}

static void add_record(PsSample *sample, GRand *random, uint32_t size)
{
    PsRecord record = {(uint8_t)g_rand_int_range(random, 1, N_OPS), .slot = g_rand_int(random),
                       .sequence = (uint64_t)g_rand_int(random) << 20 | 7, .step = -1, .size = size};
    for (size_t at = 0; at < size; at++)
        frame_payload(&sample->writer)[at] = payload_byte(&record, at);
    frame_add(&sample->writer, &record);
}

static void fill(PsSample *sample, GRand *random, size_t n_records, int32_t max_size)
{
    frame_writer_init(&sample->writer, sample->bytes);
    for (size_t i = 0; i < n_records && !frame_is_full(&sample->writer); i++)
        add_record(sample, random, (uint32_t)g_rand_int_range(random, 0, max_size + 1));
    sample->size = frame_finish(&sample->writer);
}

/* Reads bytes that are cut at random into allocations of their own, so that a sanitizer sees any overrun.
 * Returns the number of records, or -1 for a malformed frame. `expected` may be NULL. */
static int read_frame(const uint8_t *bytes, size_t size, GRand *random, const PsRecord *expected)
{
    struct iovec pieces[N_PIECES];
    for (size_t i = 0, at = 0; i < N_PIECES; at += pieces[i++].iov_len) {
        size_t length = i + 1 < N_PIECES ? g_rand_int(random) % (size - at + 1) : size - at;
        pieces[i] = (struct iovec){g_memdup2(bytes + at, length), length};
    }
    PsFrameReader frame;
    PsError error;
    int n_records = 0;
    size_t n_wrong = 0;
    PsStatus status = frame_open(&frame, (PsReader){pieces, 0, size}, &error);
    while (status == PS_OK && frame_has_more(&frame)) {
        PsRecord record;
        PsReader payload;
        if ((status = frame_next(&frame, &record, &payload, &error)) != PS_OK)
            break;
        g_autofree uint8_t *values = g_malloc(record.size + 1);
        n_wrong += payload.size != record.size;
        reader_read(&payload, values, record.size);
        n_wrong += expected && memcmp(&record, &expected[n_records], sizeof record) != 0;
        for (size_t at = 0; expected && at < record.size; at++)
            n_wrong += values[at] != payload_byte(&record, at);
        n_records++;
    }
    for (size_t i = 0; i < N_PIECES; i++)
        g_free(pieces[i].iov_base);
    CHECK(!n_wrong && (status == PS_OK || (status == PS_PROTOCOL && strstr(error.message, "malformed"))));
    return status == PS_OK ? n_records : -1;
}

TEST(a_frame_reads_back_however_its_bytes_are_cut)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    g_autofree PsSample *sample = g_new(PsSample, 1);
    const int32_t max_sizes[] = {0, 9, 300, 70000, FRAME_MAX_PAYLOAD};
    for (size_t round = 0; round < 100; round++) {
        fill(sample, random, round % 2 ? SIZE_MAX : round, max_sizes[round % 5]);
        CHECK_INT(read_frame(sample->bytes, sample->size, random, sample->writer.records),
                  sample->writer.n_records);
    }
}

TEST(the_largest_frame_fits_its_buffer)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    g_autofree PsSample *sample = g_new(PsSample, 1);
    frame_writer_init(&sample->writer, sample->bytes);
    add_record(sample, random, FRAME_TARGET - sizeof(PsRecord) - 8);
    CHECK(!frame_is_full(&sample->writer));
    add_record(sample, random, FRAME_MAX_PAYLOAD);
    add_record(sample, random, 0);
    size_t size = frame_finish(&sample->writer);
    CHECK(size <= FRAME_CAPACITY);
    CHECK_INT(read_frame(sample->bytes, size, random, sample->writer.records), 3);
}

TEST(protobuf_reads_our_frames_and_we_read_its_frames_with_longer_records)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(3);
    g_autofree PsSample *sample = g_new(PsSample, 1);
    fill(sample, random, 10, 50);
    PsError error;
    UNPACKED(Ps__V1__Frame)
    ours = message_unpack(&ps__v1__frame__descriptor, sample->bytes, sample->size, &error);
    CHECK(ours && ours->record_size == 40 && ours->records.len == 400);

    uint8_t longer[10][48];
    memset(longer, 0xff, sizeof longer);
    for (size_t i = 0; i < 10; i++)
        memcpy(longer[i], ours->records.data + 40 * i, 40);
    Ps__V1__Frame theirs = *ours;
    theirs.record_size = 48;
    theirs.records = (ProtobufCBinaryData){sizeof longer, (uint8_t *)longer};
    g_autoptr(GByteArray) packed = g_bytes_unref_to_array(message_pack(&theirs));
    g_byte_array_append(packed, (const uint8_t[]){15 << 3 | 2, 2, 'h', 'i'}, 4); /* a field of the future */
    CHECK_INT(read_frame(packed->data, packed->len, random, sample->writer.records), 10);
}

TEST(a_truncated_frame_yields_no_record)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(4);
    g_autofree PsSample *sample = g_new(PsSample, 1);
    fill(sample, random, 12, 100);
    int n_valid = 0;
    for (size_t size = 0; size < sample->size; size++) {
        int n_records = read_frame(sample->bytes, size, random, NULL);
        CHECK(n_records <= 0);
        n_valid += n_records == 0;
    }
    CHECK_INT(n_valid, 3); /* cut before each of the three fields, it is still protobuf */
}

TEST(a_garbled_frame_is_read_within_its_bytes_or_refused)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(5);
    g_autofree PsSample *sample = g_new(PsSample, 1);
    int n_refused = 0;
    for (int round = 0; round < 30000; round++) {
        fill(sample, random, 1 + round % 3, 20);
        for (int i = 0; i <= round % 7; i++)
            sample->bytes[g_rand_int(random) % sample->size] = round % 2 ? 0xff : (uint8_t)g_rand_int(random);
        n_refused += read_frame(sample->bytes, sample->size, random, NULL) < 0;
    }
    CHECK(n_refused > 3000 && n_refused < 27000);
}

TEST(a_garbled_declaration_is_refused_or_within_every_limit)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(6);
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = "adam(lr=0.1)";
    PsDefinition original, read;
    PsError error;
    CHECK_INT(definition_init(&original, "name", (int64_t[]){784, 1 << 20}, 2, 0, &spec, &error), PS_OK);
    Ps__V1__Definition message = message_of_definition(&original);
    g_autoptr(GBytes) packed = message_pack(&message);
    size_t size = g_bytes_get_size(packed);
    int n_taken = 0;
    for (int round = 0; round < 20000; round++) {
        g_autofree uint8_t *bytes = g_memdup2(g_bytes_get_data(packed, NULL), size);
        for (int i = 0; i <= round % 3; i++)
            bytes[g_rand_int(random) % size] = (uint8_t)g_rand_int(random);
        UNPACKED(Ps__V1__Definition)
        garbled = message_unpack(&ps__v1__definition__descriptor, bytes, size, &error);
        if (!garbled || message_to_definition(garbled, &read, &error) != PS_OK)
            continue;
        CHECK(*read.name && g_utf8_validate(read.name, -1, NULL) &&
              g_utf8_validate(read.optimizer, -1, NULL));
        CHECK(read.n_dims <= PS_MAX_DIMS && read.n_elements <= MAX_ELEMENTS && read.width <= MAX_WIDTH);
        CHECK(read.dtype < N_DTYPES && read.reduce <= PS_REDUCE_SUM);
        n_taken++;
    }
    CHECK(n_taken > 200 && n_taken < 19000);
}
