return require("_diary").handler {}
