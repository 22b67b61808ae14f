// TLS for the referee, with OpenSSL. It works on memory and never touches a socket, so that the referee still makes
// every read and write itself, and times them.
#include <openssl/ssl.h>
#include <stdbool.h>

static SSL_CTX *tls_context;

// Loads the certificate and the key from one PEM file.
static bool tls_load(const char *pem_path) {
    tls_context = SSL_CTX_new(TLS_server_method());
    return SSL_CTX_use_certificate_chain_file(tls_context, pem_path) == 1 &&
           SSL_CTX_use_PrivateKey_file(tls_context, pem_path, SSL_FILETYPE_PEM) == 1;
}

static SSL *tls_accept(void) {
    SSL *session = SSL_new(tls_context);
    SSL_set_bio(session, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_accept_state(session);
    return session;
}

// Hands the session bytes that came from its socket.
static void tls_push(SSL *session, const char *received, size_t length) {
    BIO_write(SSL_get_rbio(session), received, length);
}

// Returns the bytes that the session has for its socket. They stay valid until the next call.
static const char *tls_take_output(SSL *session, size_t *length) {
    static char *output;
    static size_t capacity;
    *length = BIO_ctrl_pending(SSL_get_wbio(session));
    if (*length > capacity) {
        capacity = *length;
        output = realloc(output, capacity);
    }
    if (*length > 0) BIO_read(SSL_get_wbio(session), output, *length);
    return output;
}
