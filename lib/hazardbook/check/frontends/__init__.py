"""Each front end lowers one kind of device code into the form of `check.ir`."""
