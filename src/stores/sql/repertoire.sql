-- The characters from U+0080 to U+FFFF that this database's encoding has. The sums are their bytes in UTF-8.
do $$
declare
  kept text := '';
begin
  for code in 128..65535 loop
    begin
      kept := kept || convert_from(decode(to_hex(code % 64 + case
        when code < 2048 then 49280 + code / 64 * 256
        else 14712960 + code / 4096 * 65536 + code / 64 % 64 * 256 end), 'hex'), 'UTF8');
    exception when others then null;
    end;
  end loop;
  perform set_config('tallyd.repertoire', kept, true);
end
$$
