// The server-sent events of each streaming API, as the referee sends them.
#include <stdbool.h>
#include <stdio.h>

// No API's events for the start of a stream, or for one token, are longer than this.
#define MAX_EVENTS_BYTES 2048

typedef enum { API_COMPLETIONS, API_CHAT, API_RESPONSES, API_MESSAGES, API_COUNT } Api;

static const char *const REQUEST_LINES[API_COUNT] = {
    [API_COMPLETIONS] = "POST /v1/completions",
    [API_CHAT] = "POST /v1/chat/completions",
    [API_RESPONSES] = "POST /v1/responses",
    [API_MESSAGES] = "POST /v1/messages",
};

// The events that open a stream. They hold no output.
static const char *const OPENING_EVENTS[API_COUNT] = {
    [API_COMPLETIONS] = "",
    [API_CHAT] = "",
    [API_RESPONSES] = "event: response.created\n"
                      "data: {\"type\":\"response.created\",\"sequence_number\":0,\"response\":{\"id\":\"r\","
                      "\"object\":\"response\",\"model\":\"referee\",\"status\":\"in_progress\",\"output\":[]}}\n\n"
                      "event: response.output_item.added\n"
                      "data: {\"type\":\"response.output_item.added\",\"sequence_number\":1,\"output_index\":0,"
                      "\"item\":{\"id\":\"m\",\"type\":\"message\",\"role\":\"assistant\",\"content\":[]}}\n\n",
    [API_MESSAGES] = "event: message_start\n"
                     "data: {\"type\":\"message_start\",\"message\":{\"id\":\"r\",\"type\":\"message\","
                     "\"role\":\"assistant\",\"model\":\"referee\",\"content\":[],\"usage\":{\"output_tokens\":1}}}\n\n"
                     "event: content_block_start\n"
                     "data: {\"type\":\"content_block_start\",\"index\":0,"
                     "\"content_block\":{\"type\":\"text\",\"text\":\"\"}}\n\n",
};

// Each of these writes the event for token `number` into `out`, and after the last token the events that end the
// stream. It returns their length.

static int format_openai_events(char *out, Api api, int number, bool is_last) {
    const char *object = api == API_CHAT ? "chat.completion.chunk" : "text_completion";
    const char *content = api == API_CHAT ? "\"delta\":{\"content\":\" word\"}" : "\"text\":\" word\"";
    const char *finish_reason = is_last ? "\"length\"" : "null";

    int length = sprintf(out,
                         "data: {\"id\":\"r\",\"object\":\"%s\",\"created\":1,\"model\":\"referee\","
                         "\"choices\":[{\"index\":0,%s,\"logprobs\":null,\"finish_reason\":%s}]}\n\n",
                         object, content, finish_reason);
    if (is_last) {
        length += sprintf(out + length,
                          "data: {\"id\":\"r\",\"object\":\"%s\",\"created\":1,\"model\":\"referee\","
                          "\"choices\":[],\"usage\":{\"completion_tokens\":%d}}\n\ndata: [DONE]\n\n",
                          object, number);
    }
    return length;
}

static int format_responses_events(char *out, int number, bool is_last) {
    int length = sprintf(out,
                         "event: response.output_text.delta\n"
                         "data: {\"type\":\"response.output_text.delta\",\"sequence_number\":%d,\"item_id\":\"m\","
                         "\"output_index\":0,\"content_index\":0,\"delta\":\" word\",\"logprobs\":[]}\n\n",
                         number + 1);
    if (is_last) {
        length += sprintf(out + length,
                          "event: response.incomplete\n"
                          "data: {\"type\":\"response.incomplete\",\"sequence_number\":%d,\"response\":{\"id\":\"r\","
                          "\"object\":\"response\",\"model\":\"referee\",\"status\":\"incomplete\","
                          "\"incomplete_details\":{\"reason\":\"max_output_tokens\"},\"output\":[],"
                          "\"usage\":{\"output_tokens\":%d}}}\n\n",
                          number + 2, number);
    }
    return length;
}

static int format_messages_events(char *out, int number, bool is_last) {
    int length = sprintf(out, "event: content_block_delta\n"
                              "data: {\"type\":\"content_block_delta\",\"index\":0,"
                              "\"delta\":{\"type\":\"text_delta\",\"text\":\" word\"}}\n\n");
    if (is_last) {
        length += sprintf(out + length,
                          "event: content_block_stop\ndata: {\"type\":\"content_block_stop\",\"index\":0}\n\n"
                          "event: message_delta\n"
                          "data: {\"type\":\"message_delta\",\"delta\":{\"stop_reason\":\"max_tokens\"},"
                          "\"usage\":{\"output_tokens\":%d}}\n\n"
                          "event: message_stop\ndata: {\"type\":\"message_stop\"}\n\n",
                          number);
    }
    return length;
}

static int format_token_events(char *out, Api api, int number, bool is_last) {
    if (api == API_RESPONSES) return format_responses_events(out, number, is_last);
    if (api == API_MESSAGES) return format_messages_events(out, number, is_last);
    return format_openai_events(out, api, number, is_last);
}
