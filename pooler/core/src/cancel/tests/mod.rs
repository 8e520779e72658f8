mod keys;
mod lanes;
mod routes;
