insert into moonq._migrations (version, breaking) values (3, true);
