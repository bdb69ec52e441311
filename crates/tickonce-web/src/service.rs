//! The dashboard as a tower service, with no type of axum's in its signature.

use std::convert::Infallible;
use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body::{Body, Frame, SizeHint};
use tower::Service;

type AnyError = Box<dyn Error + Send + Sync>;

/// Answers the dashboard's and the API's requests. Clones share their limits and caches.
///
/// It needs a tokio runtime. The answer to a signed-in caller has their
/// [`Identity`](crate::Identity) among its extensions, for an access log.
#[derive(Clone, Debug)]
pub struct DashboardService(pub(crate) axum::Router);

impl<B> Service<Request<B>> for DashboardService
where
    B: Body<Data = Bytes> + Send + 'static,
    B::Error: Into<AnyError>,
{
    type Response = Response<ResponseBody>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let response = self.0.call(request.map(axum::body::Body::new));
        Box::pin(async { Ok(response.await?.map(ResponseBody)) })
    }
}

/// The body of a [`DashboardService`]'s answer.
#[derive(Debug)]
pub struct ResponseBody(axum::body::Body);

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = AnyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, AnyError>>> {
        Pin::new(&mut self.0).poll_frame(cx).map_err(Into::into)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}
