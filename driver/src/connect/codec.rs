//! Decodes requests without letting their nesting overflow the stack.
//!
//! Protobuf's decoder recurses once for each level of a message, and has no limit that suits a long chain of
//! transformations. It reads through a buffer of ours instead, which watches how much stack it has taken.

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use bytes::{Buf, Bytes};
use prost::Message;
use tonic::Status;
use tonic::codec::{BufferSettings, DecodeBuf, Decoder};
use tonic_prost::ProstEncoder;

use super::conditions::{invalid_plan, too_deep};
use super::status::to_status;

/// Enough for the deepest plan that lowering accepts, and well within the stack of the threads that serve requests.
const MAX_STACK_BYTES: usize = 40 << 20;

pub struct Codec<Response, Request>(PhantomData<(Response, Request)>);

impl<Response, Request> Default for Codec<Response, Request> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Response: Message + 'static, Request: Message + Default + 'static> tonic::codec::Codec
    for Codec<Response, Request>
{
    type Encode = Response;
    type Decode = Request;
    type Encoder = ProstEncoder<Response>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::default())
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<Response, Request: Message + Default> Decoder for Codec<Response, Request> {
    type Item = Request;
    type Error = Status;

    fn decode(&mut self, source: &mut DecodeBuf<'_>) -> Result<Option<Request>, Status> {
        decode(source.copy_to_bytes(source.remaining())).map(Some).map_err(|error| to_status(&error, || None))
    }
}

pub fn decode<M: Message + Default>(bytes: Bytes) -> fulmen_common::Result<M> {
    let watched = Watched { bytes, stack_start: stack_position() };
    catch_unwind(AssertUnwindSafe(|| M::decode(watched))).map_err(|_| too_deep())?.map_err(invalid_plan)
}

fn stack_position() -> usize {
    let marker = 0_u8;
    std::ptr::from_ref(std::hint::black_box(&marker)).addr()
}

struct Watched {
    bytes: Bytes,
    stack_start: usize,
}

impl Buf for Watched {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    /// Every level reads a field's key through this.
    fn chunk(&self) -> &[u8] {
        if self.stack_start.abs_diff(stack_position()) > MAX_STACK_BYTES {
            resume_unwind(Box::new(()));
        }
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }

    fn copy_to_bytes(&mut self, count: usize) -> Bytes {
        self.bytes.copy_to_bytes(count)
    }
}
