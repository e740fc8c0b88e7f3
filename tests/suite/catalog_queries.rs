//! A catalog in the user's own database.

use crate::harness::events::*;
use crate::harness::*;

fn follows_the_user_s_table(url: &str) {
    sql(
        url,
        "create table products (id bigint primary key, title text, price decimal(9, 2), stock text, on_sale boolean)",
    );
    sql(
        url,
        "insert into products values (1, 'Boot', 19.5, '3', true), (2, 'Cap', 5, '0', false), \
        (3, 'Mug', null, 'plenty', false), (4, 'Pen', 2, '1', false)",
    );
    let mut stack = Stack::ranking_files(json!({ "sold": { "item": "/sku", "catalog": "products" } }));
    stack.configure(json!({
        "database": { "url": url, "mode": "external" },
        "catalogs": { "products": {
            "query": "select * from products", "id": "id", "label": "title",
            "fields": { "price": "price", "title": "title" }, "listed": { "stock": { "gt": 0 } },
        } },
    }));
    // No row has these last ids, though a database may read them as 1.
    stack.replay_into("sold", &sales("1 1 1 1 2 2 2 3 3 4 01 1x")).exits(0);
    let api = stack.start("serve");

    let items = stack.shows(&board("sold", ""), "1=4 4=1 1x=1 01=1")["items"].take();
    assert_eq!(each(&items, "label"), json!(["Boot", "Pen", null, null]));
    assert_eq!(items[0]["details"]["price"].as_f64(), Some(19.5));
    stack.shows(&board("sold", "&filter=title:Pen"), "4=1");
    assert_eq!(api.log().matches("a row is not listed").count(), 1, "{}", api.log());

    sql(url, "update products set stock = '9' where id = 2");
    sql(url, "update products set stock = '0' where id = 1");
    stack.shows(&board("sold", "&limit=1"), "2=3");
    stack.shows(&board("sold", "&q=CAP"), "2=3");

    stack.configure(json!({ "catalogs": { "products": { "label": "name" } } }));
    stack.cli("check").exits(1).says("catalogs.products.query").says("name");
}

#[test]
fn on_sqlite() {
    let dir = tempfile::TempDir::new().unwrap();
    follows_the_user_s_table(&format!("sqlite://{}/shop.db?mode=rwc", dir.path().display()));
}

#[test]
fn on_postgres() {
    follows_the_user_s_table(&postgres_database());
}

#[test]
#[ignore = "needs scripts/test --full"]
fn on_mariadb() {
    follows_the_user_s_table(&mariadb_database());
}
