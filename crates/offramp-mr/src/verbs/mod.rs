//! Registration with RDMA devices.
//!
//! A [`Domain`] as a registrar gives its device local access only. A peer reaches a region only
//! while it is [`Exposed`], and meanwhile no slice of it can exist.
//!
//! ```
//! use offramp_mr::Pool;
//! use offramp_mr::verbs::{Domain, Exposed, RemoteAccess, device_names};
//!
//! for name in device_names() {
//!     let domain = Domain::open(&name)?;
//!     let pool = Pool::builder().registrar(domain.clone()).build()?;
//!     let exposed = Exposed::new(pool.allocate_zeroed(4096)?, &domain, RemoteAccess::Read)?;
//!     println!("a peer may read {:?}", exposed.windows());
//!     let region = exposed.revoke()?;
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod domain;
mod exposed;

pub use domain::{Domain, device_names};
pub use exposed::{Exposed, RemoteAccess};
