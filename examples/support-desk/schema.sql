create table shop_orders (
    id int primary key,
    email text not null,
    total_cents int not null,
    status text not null
);

create table shop_refunds (
    order_id int primary key references shop_orders,
    refund_id text not null,
    amount_cents int not null,
    created_at timestamptz not null default now()
);

insert into shop_orders values
    (1, 'ann@shop.test', 1000, 'delivered'),
    (2, 'bob@shop.test', 2550, 'lost'),
    (3, 'zoe@shop.test', 700, 'lost');
