"""Each module here has an `app`, whose commands join perfdb's. They import what they need when run."""
