//! Where notifications go, and which each user wants.

use crate::openapi::Routes;

pub fn add_routes(routes: Routes) -> Routes {
    routes
}
