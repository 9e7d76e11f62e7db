// A growing array and a hash table. Neither has a lock of its own.

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

static void* allocated(void* memory) {
  if (!memory) {
    fputs("hazardbook: the recorder is out of memory\n", stderr);
    abort();
  }
  return memory;
}

typedef struct {
  char* bytes;
  size_t size, capacity;  // in bytes
} Vector;

#define COUNT(Type, vector) ((vector).size / sizeof(Type))
#define ITEMS(Type, vector) ((Type*)(vector).bytes)
#define FOR_EACH(Type, item, vector) \
  for (Type* item = ITEMS(Type, vector); item != ITEMS(Type, vector) + COUNT(Type, vector); ++item)
#define PUSH(Type, vector, ...) append(&(vector), (Type[]){__VA_ARGS__}, sizeof(Type))

// Returns the new bytes, which are not set.
static void* extend(Vector* vector, size_t size) {
  if (!vector->bytes || vector->size + size > vector->capacity) {
    vector->capacity = 2 * (vector->size + size) + 512;
    vector->bytes = allocated(realloc(vector->bytes, vector->capacity));
  }
  return vector->bytes + (vector->size += size) - size;
}

static void append(Vector* vector, const void* bytes, size_t size) {
  if (size) memcpy(extend(vector, size), bytes, size);
}

static void discard(Vector* vector) {
  free(vector->bytes);
  *vector = (Vector){};
}

static Word mixed(Word hash, Word word) {
  hash = (hash ^ word) * 0x9E3779B97F4A7C15;
  return hash ^ hash >> 29;
}

static Word hashed(Word hash, const void* bytes, size_t size) {
  for (size_t at = 0; at < size; at += sizeof(Word)) {
    Word word = 0;
    memcpy(&word, (const char*)bytes + at, MIN(sizeof word, size - at));
    hash = mixed(hash, word);
  }
  return mixed(hash, size);
}

enum { BUCKETS = 4096 };

typedef struct Entry {
  struct Entry* next;
  Word key, value[];
} Entry;

typedef struct {
  void (*destroy)(void* value);  // frees what a value owns, if it owns anything
  size_t count;
  Entry* buckets[BUCKETS];
} Table;

static Entry** link_to(Table* table, Word key) {
  Entry** link = &table->buckets[mixed(0, key) % BUCKETS];
  while (*link && (*link)->key != key) link = &(*link)->next;
  return link;
}

static void* find(Table* table, Word key) {
  Entry* entry = *link_to(table, key);
  return entry ? entry->value : NULL;
}

// The key's value. If there was none, it is now so many zero bytes.
static void* find_or_add(Table* table, Word key, size_t size) {
  Entry** link = link_to(table, key);
  if (!*link) {
    *link = allocated(calloc(1, sizeof(Entry) + size));
    ++table->count;
  }
  (*link)->key = key;
  return (*link)->value;
}

static void unlink_entry(Table* table, Entry** link) {
  Entry* entry = *link;
  if (table->destroy) table->destroy(entry->value);
  *link = entry->next;
  --table->count;
  free(entry);
}

static void erase(Table* table, Word key) {
  Entry** link = link_to(table, key);
  if (*link) unlink_entry(table, link);
}

static void clear(Table* table) {
  for (Entry** link = table->buckets; table->count; ++link)
    while (*link) unlink_entry(table, link);
}
