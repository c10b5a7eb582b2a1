//! The names by which errors are told apart.

/// Declares an enum whose variants have stable names, for logs, reports and metric labels.
macro_rules! named_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$doc])* $variant,)*
        }

        impl $name {
            /// Every variant.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The variant's name in snake case.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}
pub(crate) use named_enum;

named_enum! {
    /// The kind of an [`Error`](crate::Error).
    ErrorKind {
        /// A setting is invalid, or the host refuses it.
        Config = "config",
        /// The request is invalid: its URL or a header, say.
        Request = "request",
        /// Too many requests were waiting for a connection already, or the request was shed.
        Rejected = "rejected",
        /// The shards or the handlers have fallen behind.
        Overloaded = "overloaded",
        /// No connection came free within `lease_timeout`.
        LeaseTimeout = "lease_timeout",
        /// Another timeout passed. The message names it.
        Timeout = "timeout",
        /// The name did not resolve.
        Dns = "dns",
        /// No address accepted the connection.
        Connect = "connect",
        /// TLS failed, in the handshake or later.
        Tls = "tls",
        /// The proxy refused a tunnel, or the variable that names it is unusable.
        Proxy = "proxy",
        /// The connection closed or broke before the response was complete.
        Io = "io",
        /// The response is not valid HTTP, or its head is past a limit.
        Protocol = "protocol",
        /// The response's body is past `max_body_size` or `max_buffered_bytes`.
        BodyTooLarge = "body_too_large",
        /// The request's body failed, or its length is not the declared one.
        Body = "body",
        /// A redirect could not be followed.
        Redirect = "redirect",
        /// The response's body could not be decoded.
        Decode = "decode",
        /// `error_for_status` met a status of 400 or above.
        Status = "status",
        /// The process ran out of descriptors, ports, threads or memory.
        Resources = "resources",
        /// The caller cancelled the request.
        Cancelled = "cancelled",
        /// The client is shutting down.
        Shutdown = "shutdown",
        /// A call was made where it cannot work, such as a blocking one on a shard.
        Usage = "usage",
        /// A shard-local task panicked.
        Panic = "panic",
    }
}

named_enum! {
    /// How far a request had come.
    Phase {
        /// It had not been submitted.
        Build = "build",
        /// It was waiting for its shard or for a connection.
        Queue = "queue",
        /// The name was being resolved.
        Dns = "dns",
        /// The connection, or the tunnel through a proxy, was being opened.
        Connect = "connect",
        /// The TLS handshake was under way.
        Tls = "tls",
        /// It was being written.
        Write = "write",
        /// It was waiting for the response's head.
        FirstByte = "first_byte",
        /// The response's body was being read.
        Body = "body",
    }
}

named_enum! {
    /// Why a request that was waiting for a connection was shed.
    ShedReason {
        /// It could not have finished before its deadline.
        Deadline = "deadline",
        /// Its route's queue has not emptied for a while, so the route is overloaded.
        StandingQueue = "standing_queue",
        /// The client's queue was full, and its route had the most waiters.
        Displaced = "displaced",
    }
}

named_enum! {
    /// A cause that is narrower than an error's [`ErrorKind`].
    ErrorDetail {
        /// The proxy from the environment or from `Proxy::custom` is unusable.
        ProxySetting = "proxy_setting",
        /// The name that did not resolve is the proxy's.
        ProxyName = "proxy_name",
        /// The handshake with a SOCKS proxy failed.
        SocksHandshake = "socks_handshake",
        /// The certificate of the server, or of the proxy, was refused.
        ServerCertificate = "server_certificate",
        /// Writing to the socket failed.
        Send = "send",
        /// The server sent bytes before the request.
        UnexpectedBytes = "unexpected_bytes",
        /// The response does not start with an HTTP/1.x status line.
        StatusLine = "status_line",
        /// The response's `Transfer-Encoding` or its chunked framing is invalid.
        TransferCoding = "transfer_coding",
        /// The server lacks HTTP/2, or violated it for the whole connection.
        Http2Connection = "http2_connection",
        /// An HTTP/2 stream was refused or reset, or its response is malformed.
        Http2Stream = "http2_stream",
    }
}
